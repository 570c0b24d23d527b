/* The one function that the runtime calls. It is compiled for any CPU, and hands over to the best form of the kernels
that this one can run. A form that the library lacks is null. */

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define API_VERSION 17

typedef void (*const *Api)(void);
typedef struct {
    Api (*table)(uint32_t version);
} ApiBase;

#define FORM(name) __attribute__((weak, visibility("hidden"))) void *register_##name(void *options, Api api)
FORM(avx512);
FORM(avx2);
FORM(portable);

static void *failure(Api api, const char *message) { return ((void *(*)(int, const char *))api[0])(1, message); }

__attribute__((visibility("default"))) void *RegisterCustomOps(void *options, const ApiBase *base) {
    const Api api = base->table(API_VERSION);
    if (!api) return failure(base->table(1), "Fusewatch: these kernels need onnxruntime 1.17 or later");
#ifdef __x86_64__
#define HAS __builtin_cpu_supports
    /* To see on one machine what a lesser CPU would run. */
    const char *const most = getenv("FUSEWATCH_FORM") ?: "";
    const int avx2 = HAS("avx2") && HAS("fma") && strcmp(most, "portable");
    const int avx512 = HAS("avx512f") && HAS("avx512vl") && HAS("avx512bw") && HAS("avx512dq") && strcmp(most, "avx2");
    if (register_avx512 && avx2 && avx512) return register_avx512(options, api);
    if (register_avx2 && avx2) return register_avx2(options, api);
#endif
    if (register_portable) return register_portable(options, api);
    return failure(api, "Fusewatch: these kernels use instructions that this CPU lacks. Write them with `fusewatch fuse`.");
}

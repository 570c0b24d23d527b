/* The little of ONNX Runtime's C interface that the kernels need, and their registration as custom ops.

No wheel ships the header. The interface is a table of functions that only grows, so the slots of version 17
serve every release from 1.17 on. */

#include <stddef.h>
#include <stdint.h>
#include <unistd.h>

#define API_VERSION 17
#define MAX_RANK 12
/* 16 inputs and two outputs. */
#define MAX_ARRAYS 18

typedef struct Status Status;
typedef struct Context Context;

static void (*const *api)(void);

#define SLOT(number, result, ...) ((result(*)(__VA_ARGS__))api[number])
#define CreateStatus SLOT(0, Status *, int, const char *)
#define CreateCustomOpDomain SLOT(26, Status *, const char *, void **)
#define CustomOpDomain_Add SLOT(27, Status *, void *, const void *)
#define AddCustomOpDomain SLOT(28, Status *, void *, void *)
#define GetTensorMutableData SLOT(51, Status *, void *, void *)
#define GetDimensionsCount SLOT(61, Status *, const void *, size_t *)
#define GetDimensions SLOT(62, Status *, const void *, int64_t *, size_t)
#define GetTensorTypeAndShape SLOT(65, Status *, const void *, void **)
#define KernelContext_GetInput SLOT(90, Status *, Context *, size_t, void **)
#define KernelContext_GetOutput SLOT(91, Status *, Context *, size_t, const int64_t *, size_t, void **)
#define ReleaseTensorTypeAndShapeInfo SLOT(99, void, void *)
#define KernelContext_ParallelFor SLOT(274, Status *, Context *, void (*)(void *, size_t), size_t, size_t, void *)

#define FAILURE(text) CreateStatus(1, "Fusewatch: " text)
#define MISMATCH FAILURE("the inputs of a fused op do not have the shapes that the model declares")
#define TRY(call)                  \
    do {                           \
        Status *failure = (call);  \
        if (failure) return failure; \
    } while (0)

typedef struct {
    char *data;
    size_t rank;
    int64_t dims[MAX_RANK], count;
} Tensor;

static Status *read_input(Context *context, size_t index, Tensor *tensor) {
    void *value, *shape;
    TRY(KernelContext_GetInput(context, index, &value));
    TRY(GetTensorTypeAndShape(value, &shape));
    Status *status = GetDimensionsCount(shape, &tensor->rank);
    if (!status && tensor->rank > MAX_RANK) status = FAILURE("an input has a higher rank than the model declares");
    if (!status) status = GetDimensions(shape, tensor->dims, tensor->rank);
    ReleaseTensorTypeAndShapeInfo(shape);
    TRY(status);
    tensor->count = 1;
    for (size_t axis = 0; axis < tensor->rank; axis++) tensor->count *= tensor->dims[axis];
    return GetTensorMutableData(value, &tensor->data);
}

/* Asking for a shape costs an allocation, and that of a constant is known. */
static Status *read_inputs(Context *context, size_t first, int count, uint32_t constants, Tensor *tensors) {
    for (int input = 0; input < count; input++) {
        void *value;
        if (constants >> input & 1) {
            TRY(KernelContext_GetInput(context, first + input, &value));
            TRY(GetTensorMutableData(value, &tensors[input].data));
        } else
            TRY(read_input(context, first + input, &tensors[input]));
    }
    return NULL;
}

static Status *make_output(Context *context, size_t index, const int64_t *dims, size_t rank, char **data) {
    void *value;
    TRY(KernelContext_GetOutput(context, index, dims, rank, &value));
    return GetTensorMutableData(value, data);
}

static Status *make_outputs(Context *context, size_t first, int count, Tensor *tensors) {
    for (int output = 0; output < count; output++)
        TRY(make_output(context, first + output, tensors[output].dims, tensors[output].rank, &tensors[output].data));
    return NULL;
}

static Status *run_tasks(Context *context, void (*task)(void *, size_t), size_t count, void *work, int shared) {
    if (shared && count > 1) return KernelContext_ParallelFor(context, task, count, 0, work);
    for (size_t number = 0; number < count; number++) task(work, number);
    return NULL;
}

typedef struct Kernel Kernel;

/* OrtCustomOp, as far as version 17 has it. */
typedef struct {
    uint32_t version;
    const void *create, *name, *provider, *input_type, *input_count, *output_type, *output_count, *compute, *destroy,
        *input_characteristic, *output_characteristic, *input_memory, *variadic[4], *create_v2, *compute_v2,
        *infer_shape, *start_version, *end_version;
} CustomOp;

/* Each kernel has a domain to itself, so that kernels of one kind share a name in op counts and profiles. */
struct Kernel {
    const char *domain, *name;
    int inputs, outputs;
    /* ONNX's numbers for the element types of the inputs, and then of the outputs. */
    const int *types;
    Status *(*run)(const Kernel *, Context *);
    const void *plan;
    CustomOp op;
};

#define KERNEL(op_pointer) ((Kernel *)((char *)(op_pointer) - offsetof(Kernel, op)))

static const char *op_name(const CustomOp *op) { return KERNEL(op)->name; }
static const char *op_provider(const CustomOp *op) { return "CPUExecutionProvider"; }
static size_t op_input_count(const CustomOp *op) { return KERNEL(op)->inputs; }
static size_t op_output_count(const CustomOp *op) { return KERNEL(op)->outputs; }
static int op_input_type(const CustomOp *op, size_t index) { return KERNEL(op)->types[index]; }
static int op_output_type(const CustomOp *op, size_t index) { return KERNEL(op)->types[KERNEL(op)->inputs + index]; }
static int op_required_in_plain_memory(const CustomOp *op, size_t index) { return 0; }
static int op_one(const CustomOp *op) { return 1; }
static int op_last_version(const CustomOp *op) { return INT32_MAX; }
static void op_destroy(void *kernel) {}
static Status *op_compute(const Kernel *kernel, Context *context) { return kernel->run(kernel, context); }

static Status *op_create(const CustomOp *op, const void *table, const void *info, void **kernel) {
    *kernel = KERNEL(op);
    return NULL;
}

#define CUSTOM_OP                                                                                             \
    {                                                                                                         \
        .version = API_VERSION, .name = op_name, .provider = op_provider, .input_type = op_input_type,        \
        .input_count = op_input_count, .output_type = op_output_type, .output_count = op_output_count,        \
        .destroy = op_destroy, .input_characteristic = op_required_in_plain_memory,                           \
        .output_characteristic = op_required_in_plain_memory, .input_memory = op_required_in_plain_memory,    \
        .variadic = {op_one, op_one, op_one, op_one}, .create_v2 = op_create, .compute_v2 = op_compute,       \
        .start_version = op_one, .end_version = op_last_version                                               \
    }

/* The generated code defines this: a list that ends with a null pointer. */
static Kernel *const *kernels(void);

/* The runtime does not tell the size of its pool, so there are tasks enough for every processor. */
static int64_t processors = 1;

/* The compiler's command line names it after the form, and entry.h calls it. Nothing else of a form may run before. */
Status *REGISTER(void *options, void (*const *table)(void)) {
    api = table;
    processors = sysconf(_SC_NPROCESSORS_ONLN);
    for (Kernel *const *kernel = kernels(); *kernel; kernel++) {
        /* A domain must outlive the sessions that use it, and no call tells when they end, so it is never freed. */
        void *domain;
        TRY(CreateCustomOpDomain((*kernel)->domain, &domain));
        TRY(CustomOpDomain_Add(domain, &(*kernel)->op));
        TRY(AddCustomOpDomain(options, domain));
    }
    return NULL;
}

/* Functions of one element. Those in fp32 have no branch and no call, so that a loop around them vectorises.

The polynomials are near-minimax fits, by reweighted least squares, of relative error. NaN passes through every
function: each comparison is written so that it fails for NaN. Integer overflow wraps. */

#include <math.h>
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))

#ifdef FP_FAST_FMAF
#define MUL_ADD __builtin_fmaf
#else
#define MUL_ADD(a, b, c) ((a) * (b) + (c))
#endif
#define POLY3(x, a, b, c) MUL_ADD(MUL_ADD(c, x, b), x, a)
#define POLY5(x, a, b, c, d, e) MUL_ADD(MUL_ADD(POLY3(x, c, d, e), x, b), x, a)
#define POLY6(x, a, ...) MUL_ADD(POLY5(x, __VA_ARGS__), x, a)

/* Adding this rounds to a whole number, and leaves that number in the low bits. */
#define ROUNDER 0x1.8p23f

INLINE uint32_t bits_of(float x) { return (union { float real; uint32_t bits; }){.real = x}.bits; }
INLINE float from_bits(uint32_t x) { return (union { float real; uint32_t bits; }){.bits = x}.real; }

INLINE float clamp(float x, float low, float high) {
    x = low > x ? low : x;
    return high < x ? high : x;
}

INLINE float fw_expf(float x) {
    x = clamp(x, -104, 89);
    const float rounded = MUL_ADD(x, 1.44269504f, ROUNDER), n = rounded - ROUNDER;
    /* ln 2 in two parts, the first short enough for its product to be exact. */
    const float r = MUL_ADD(n, -1.42860677e-06f, MUL_ADD(n, -0.693145752f, x));
    const float tail = POLY5(r, 0.49999994f, 0.166665152f, 0.041668456f, 0.00836941134f, 0.00138131587f);
    /* 2^n as two factors, since it may be subnormal or infinite where the result is not. */
    const int32_t power = (int32_t)(bits_of(rounded) - bits_of(ROUNDER)), half = power >> 1;
    const float first = from_bits((uint32_t)(half + 127) << 23), second = from_bits((uint32_t)(power - half + 127) << 23);
    return MUL_ADD(MUL_ADD(tail, r, 1), r, 1) * first * second;
}

INLINE float fw_logf(float x) {
    const float lifted = x * 0x1p24f;
    const _Bool subnormal = x < 0x1p-126f;
    /* x is m × 2^n, with m between √½ and √2. */
    const uint32_t bits = bits_of(subnormal ? lifted : x), root_half = bits_of(0.707106781f);
    const int32_t power = (int32_t)(bits - root_half) >> 23;
    const float m = from_bits(bits - ((uint32_t)power << 23)), n = (float)power - (subnormal ? 24.0f : 0.0f);
    const float s = (m - 1) / (m + 1), square = s * s;
    const float of_m = MUL_ADD(s * square, POLY3(square, 0.666667759f, 0.399775267f, 0.298721492f), 2 * s);
    const float special = x == 0 ? -INFINITY : x < 0 ? NAN : x;
    return (x > 0) & (x < INFINITY) ? MUL_ADD(n, 0.693147182f, of_m) : special;
}

/* An odd function that is ±1 from `edge` on, as x P(x²) / Q(x²). */
#define SATURATING(x, edge, ratio) \
    (fabsf(x) >= edge ? copysignf(1, x) : clamp(x * ratio, -1, 1))

INLINE float fw_tanhf(float x) {
    const float t = x * x;
    const float ratio = POLY5(t, 1, 0.133839816f, 0.00349899684f, 2.06612731e-05f, 1.34198368e-08f) /
                        POLY5(t, 1, 0.46717301f, 0.0258902088f, 0.000329103961f, 7.80473556e-07f);
    return SATURATING(x, 9, ratio);
}

INLINE float fw_erff(float x) {
    const float t = x * x;
    const float ratio =
        POLY6(t, 1.12837923f, 0.189879552f, 0.0526793152f, 0.00374284037f, 0.000284339272f, 2.05388551e-06f) /
        POLY6(t, 1, 0.501609325f, 0.113891393f, 0.0149240093f, 0.00115693221f, 3.81022983e-05f);
    return SATURATING(x, 3.92f, ratio);
}

/* The normal distribution's share below x. As (1 + erf) / 2 its lower tail would be mostly rounding error, so this
takes the smaller of the two tails as a power of two. Beyond 6.5 that is under 1e-10, and counts as nothing. */
INLINE float fw_normalf(float x) {
    const float a = fabsf(x) > 6.5f ? 6.5f : fabsf(x);
    const float high = POLY5(a, -0.000183388393f, -0.000173769129f, 4.0731417e-05f, -4.08069425e-06f, 1.60248051e-07f);
    const float power = a * POLY5(a, -1.15110627f, -0.459196073f, -0.052539248f, 0.00712929535f, high);
    const float rounded = power + ROUNDER, r = power - (rounded - ROUNDER);
    const float near = POLY6(r, 1, 0.693146978f, 0.24022242f, 0.0555073375f, 0.00967151667f, 0.00132647387f);
    const float tail = fabsf(x) > 6.5f ? 0 : near * from_bits((bits_of(rounded) + 126) << 23);
    return x < 0 ? tail : 1 - tail;
}

INLINE double fw_normal(double x) { return 0.5 * erfc(x * -0.7071067811865476); }

/* sin(x − turns × π), negated where `parity` is odd. */
INLINE float reduced_sine(float x, float turns, uint32_t parity) {
    const float r = MUL_ADD(turns, 3.43024902e-15f, MUL_ADD(turns, 8.74227766e-08f, MUL_ADD(turns, -3.14159274f, x)));
    const float t = r * r;
    const float tail = POLY5(t, -0.166666672f, 0.00833332632f, -0.00019840349f, 2.75019988e-06f, -2.35257467e-08f);
    return from_bits(bits_of(r * MUL_ADD(t, tail, 1)) ^ parity << 31);
}

INLINE float near_sin(float x) {
    const float rounded = MUL_ADD(x, 0.318309873f, ROUNDER);
    return x == 0 ? x : reduced_sine(x, rounded - ROUNDER, bits_of(rounded));
}

INLINE float near_cos(float x) {
    const float rounded = MUL_ADD(x, 0.318309873f, 0.5f) + ROUNDER;
    return reduced_sine(x, rounded - ROUNDER - 0.5f, bits_of(rounded));
}

/* The reduction above needs a fused multiply-add, and a modest angle. A loop nest notes any larger one in `far`,
and is then run again with `exact` set. */
#ifdef FP_FAST_FMAF
#define FW_SINf(x) (exact ? sinf(x) : (far |= fabsf(x) > 0x1p20f, near_sin(x)))
#define FW_COSf(x) (exact ? cosf(x) : (far |= fabsf(x) > 0x1p20f, near_cos(x)))
#else
#define FW_SINf sinf
#define FW_COSf cosf
#endif

#define FW_SIN sin
#define FW_COS cos
#define fw_exp exp
#define fw_log log
#define fw_tanh tanh
#define fw_erf erf

#define ACTIVATIONS(T, f)                                                                        \
    INLINE T fw_unit##f(T x) { return x < 0 ? 0 : x > 1 ? 1 : x; }                               \
    INLINE T fw_sigmoid##f(T x) { return 1 / (1 + fw_exp##f(-x)); }                              \
    INLINE T fw_gelu##f(T x) { return x * fw_normal##f(x); }                                     \
    INLINE T fw_tanh_gelu##f(T x) {                                                              \
        /* (1 + tanh u) / 2 is the sigmoid of 2u, which keeps the lower tail. */                 \
        return x * fw_sigmoid##f(x * ((T)0.07135481627260025 * x * x + (T)1.5957691216057308));  \
    }                                                                                            \
    INLINE T fw_softplus##f(T x) {                                                               \
        /* log(1 + small), corrected for what the sum rounds away. */                            \
        const T small = fw_exp##f(-fabs##f(x)), sum = 1 + small;                                 \
        return (x > 0 ? x : 0) + (fw_log##f(sum) + (small - (sum - 1)) / sum);                   \
    }

/* gcc vectorises a power of one half as a bare square root, which is wrong for minus infinity and minus zero. */
#define POWER(T, f) \
    INLINE T fw_pow##f(T x, T y) { return y != 0.5f ? pow##f(x, y) : x == -INFINITY ? INFINITY : sqrt##f(x + 0); }

POWER(float, f)
POWER(double, )
ACTIVATIONS(float, f)
ACTIVATIONS(double, )

/* Integer arithmetic that cannot trap. Overflow wraps, by -fwrapv, and dividing by zero gives zero. */
#define IS_SIGNED(T) ((T)-1 < 0)
#define IS_MINUS_ONE(T, x) (IS_SIGNED(T) && (x) == (T)-1)
#define FW_QUOTIENT(T, a, b) ((b) == 0 ? 0 : IS_MINUS_ONE(T, b) ? -(a) : (a) / (b))
#define REMAINDER(T, a, b) ((b) == 0 || IS_MINUS_ONE(T, b) ? 0 : (a) % (b))
#define FW_MODULO(T, a, b, truncated)                                                             \
    ({                                                                                            \
        const T rest = REMAINDER(T, a, b);                                                        \
        (truncated) == 0 && rest != 0 && (rest < 0) != ((b) < 0) ? (T)(rest + (b)) : rest;        \
    })

/* C leaves a conversion undefined for NaN and beyond the integer's range. These give what x86 gives. */
#define TO_INT32(x) ((int32_t)(((x) >= -0x1p31f) & ((x) < 0x1p31f) ? (x) : -0x1p31f))
#define TO_INT64(x) ((int64_t)(((x) >= -0x1p63f) & ((x) < 0x1p63f) ? (x) : -0x1p63f))
#define FW_TO_INTEGER(T, real)                                                                    \
    ({                                                                                            \
        const __auto_type x = (real);                                                             \
        sizeof(T) < 4 || (sizeof(T) == 4 && IS_SIGNED(T)) ? (T)TO_INT32(x)                        \
        : !IS_SIGNED(T) && x >= 0x1p63f && x < 0x1p64f    ? (T)(uint64_t)x                        \
                                                          : (T)TO_INT64(x);                       \
    })

/* The innermost parts of a product: a tile of sums that stays in registers, and the packing of a panel for it.

A panel is up to four strips. A strip is 16 columns, a cache line, for each step of the depth. AVX-512 reads a panel's
strips side by side and AVX2 one after the other, so one copy of the weights suits both. */

#define PANEL 64
#define STRIP 16
#define TILE_ROWS 6

/* A pass takes as many vectors as leave registers for its sums, a row of the panel, and one more. */
#if defined __AVX512F__
#define LANES 16
#define PASS(rows) 4
#define LOW_HALVES 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define HIGH_HALVES 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#elif defined __AVX2__
#define LANES 8
#define PASS(rows) (rows == 1 ? 8 : rows == 2 ? 4 : 2)
#define LOW_HALVES 0, 8, 1, 9, 2, 10, 3, 11
#define HIGH_HALVES 4, 12, 5, 13, 6, 14, 7, 15
#else
#define LANES 4
#define PASS(rows) (rows <= 2 ? 4 : 2)
#define LOW_HALVES 0, 4, 1, 5
#define HIGH_HALVES 2, 6, 3, 7
#endif

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Lanes __attribute__((vector_size(4 * LANES)));
typedef uint32_t Bits __attribute__((vector_size(4 * LANES)));

#ifdef __clang__
#define INTERLEAVE(a, b, halves) __builtin_shufflevector(a, b, halves)
#else
#define INTERLEAVE(a, b, halves) __builtin_shuffle(a, b, (Lanes){halves})
#endif
#define UNROLLED _Pragma("GCC unroll 16")

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t pieces(int64_t size, int64_t piece) { return (size + piece - 1) / piece; }
INLINE int64_t rounded_up(int64_t size, int64_t unit) { return pieces(size, unit) * unit; }
INLINE Vector repeated(float x) { return x - (Vector){0}; }

/* Contraction is off for the sake of the elementwise ops, and <immintrin.h> takes longer to compile than a model. */
INLINE Vector multiply_add(Vector a, Vector b, Vector sum) {
#if defined __clang__
#pragma STDC FP_CONTRACT ON
    return a * b + sum;
#elif defined __AVX512F__
    return __builtin_ia32_vfmaddps512_mask(a, b, sum, -1, 4);
#elif defined __AVX2__
    return __builtin_ia32_vfmaddps256(a, b, sum);
#else
    return a * b + sum;
#endif
}

typedef struct {
    const float *left, *panel;
    int64_t row_stride, depth_stride, depth;
    /* Weights come from main memory. While a tile is multiplied, it fetches its share of the next ones. */
    uintptr_t ahead, ahead_step;
    /* With `resume` these hold the sums of the depth so far. */
    float *sums;
    int64_t sums_stride;
    int resume;
} Tile;

/* By the number of rows and of strips, less one. Those that a kernel cannot need are null. */
typedef void (*Tiles[TILE_ROWS][PANEL / STRIP])(Tile *);

/* The depth is not zero. */
INLINE void multiply(Tile *tile, const int rows, const int strips, const int is_dense) {
    const int all = strips * STRIP / LANES, widest = least(all, PASS(rows)), vectors = all % widest ? 2 : widest;
    const int64_t row_stride = tile->row_stride, depth_stride = is_dense ? 1 : tile->depth_stride;
    const int64_t strip_stride = tile->depth * STRIP;
    const uintptr_t ahead_step = tile->ahead_step;
    uintptr_t ahead = tile->ahead;
    _Pragma("GCC unroll 1") for (unsigned first = 0; first < strips * STRIP; first += vectors * LANES) {
        Vector sum[TILE_ROWS][8], right[8];
        UNROLLED for (int row = 0; row < rows; row++)
            UNROLLED for (int each = 0; each < vectors; each++) sum[row][each] = (Vector){0};
        const float *left = tile->left, *panel = tile->panel + first / STRIP * strip_stride + first % STRIP;
        const float *const end = panel + strip_stride;
        _Pragma("GCC unroll 4") do {
            /* A few rows leave no time to fetch ahead in. The CPU follows their strips best by itself. */
            if (rows > 3) __builtin_prefetch((const void *)ahead, 0, 2), ahead += ahead_step;
            UNROLLED for (int each = 0; each < vectors; each++)
                right[each] = *(const Vector *)(panel + each * LANES / STRIP * strip_stride + each * LANES % STRIP);
            UNROLLED for (int row = 0; row < rows; row++) {
                const Vector factor = repeated(left[row * row_stride]);
                UNROLLED for (int each = 0; each < vectors; each++)
                    sum[row][each] = multiply_add(factor, right[each], sum[row][each]);
            }
            left += depth_stride, panel += STRIP;
        } while (panel != end);
        float *const sums = tile->sums + first;
        const int64_t stride = tile->sums_stride;
        if (tile->resume)
            UNROLLED for (int row = 0; row < rows; row++)
                UNROLLED for (int each = 0; each < vectors; each++) sum[row][each] += ((Vector *)(sums + row * stride))[each];
        UNROLLED for (int row = 0; row < rows; row++)
            UNROLLED for (int each = 0; each < vectors; each++) ((Vector *)(sums + row * stride))[each] = sum[row][each];
    }
    tile->ahead = ahead;
}

/* Interleaving the two halves of the rows, once for each bit of LANES, transposes a square. */
INLINE void transpose_square(float *panel, const float *source, int64_t stride) {
    Vector rows[LANES], mixed[LANES];
    UNROLLED for (int row = 0; row < LANES; row++) rows[row] = *(const Vector *)(source + row * stride);
    UNROLLED for (int bit = 1; bit < LANES; bit *= 2) {
        UNROLLED for (int row = 0; row < LANES / 2; row++) {
            mixed[2 * row] = INTERLEAVE(rows[row], rows[row + LANES / 2], LOW_HALVES);
            mixed[2 * row + 1] = INTERLEAVE(rows[row], rows[row + LANES / 2], HIGH_HALVES);
        }
        UNROLLED for (int row = 0; row < LANES; row++) rows[row] = mixed[row];
    }
    UNROLLED for (int row = 0; row < LANES; row++) *(Vector *)(panel + row * STRIP) = rows[row];
}

/* One of the two strides is 1. Columns past `width` become zero, since a stray subnormal there would be slow. */
static void pack(float *panel, const float *source, int64_t depth_stride, int64_t column_stride, int64_t depth,
                 int64_t width) {
    const int64_t whole = width / STRIP * STRIP, squared = column_stride == 1 ? depth : depth / LANES * LANES;
    if (column_stride == 1)
        for (int64_t k = 0; k < depth; k++)
            for (int64_t column = 0; column < whole; column += STRIP)
                memcpy(panel + column * depth + k * STRIP, source + k * depth_stride + column, STRIP * sizeof(float));
    else
        for (int64_t column = 0; column < whole; column += LANES)
            for (int64_t k = 0; k < squared; k += LANES)
                transpose_square(panel + column / STRIP * STRIP * depth + k * STRIP + column % STRIP,
                                 source + column * column_stride + k, column_stride);
    for (int64_t column = squared < depth ? 0 : whole; column < width; column += STRIP)
        for (int64_t k = column < whole ? squared : 0; k < depth; k++) {
            float *const line = memset(panel + column * depth + k * STRIP, 0, STRIP * sizeof(float));
            for (int64_t each = 0; each < least(STRIP, width - column); each++)
                line[each] = source[k * depth_stride + (column + each) * column_stride];
        }
}

/* Each leaves its result in every lane. */
#define ACROSS(name, combined)                                                                       \
    INLINE Vector name(Vector x) {                                                                   \
        UNROLLED for (int bit = 1; bit < LANES; bit *= 2) {                                          \
            const Vector low = INTERLEAVE(x, x, LOW_HALVES), high = INTERLEAVE(x, x, HIGH_HALVES);   \
            x = combined;                                                                            \
        }                                                                                            \
        return x;                                                                                    \
    }

/* With a NaN, it gives the second. */
INLINE Vector larger(Vector a, Vector b) {
#ifdef __AVX2__
    __asm__("vmaxps %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));
    return a;
#else
    const Lanes first = a > b;
    return (Vector)((first & (Lanes)a) | (~first & (Lanes)b));
#endif
}

ACROSS(sum_across, low + high)
ACROSS(largest_across, larger(low, high))

/* Adds one row times a matrix to `sums`. Packing the matrix would cost more than that. One of its strides is 1. */
static void multiply_row(float *restrict sums, const float *left, const float *right, int64_t depth_stride,
                         int64_t column_stride, int64_t depth, int64_t width) {
    int64_t column = 0;
    for (; column_stride == 1 && column + 4 * LANES <= width; column += 4 * LANES) {
        Vector sum[4] = {0};
        for (int64_t k = 0; k < depth; k++)
            UNROLLED for (int each = 0; each < 4; each++)
                sum[each] = multiply_add(repeated(left[k]), ((const Vector *)(right + k * depth_stride + column))[each], sum[each]);
        UNROLLED for (int each = 0; each < 4; each++) ((Vector *)(sums + column))[each] += sum[each];
    }
    for (; column_stride == 1 && column + LANES <= width; column += LANES) {
        Vector sum = {0};
        for (int64_t k = 0; k < depth; k++)
            sum = multiply_add(repeated(left[k]), *(const Vector *)(right + k * depth_stride + column), sum);
        *(Vector *)(sums + column) += sum;
    }
    for (; column < width; column++) {
        const float *const own = right + column * column_stride;
        Vector sum = {0};
        int64_t k = 0;
        for (; depth_stride == 1 && k + LANES <= depth; k += LANES)
            sum = multiply_add(*(const Vector *)(left + k), *(const Vector *)(own + k), sum);
        float all = sum_across(sum)[0];
        for (; k < depth; k++) all += left[k] * own[k * depth_stride];
        sums[column] += all;
    }
}

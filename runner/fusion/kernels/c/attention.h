/* Runs attention. A task is a block of one head's queries, which takes the keys a block at a time.

Scores never leave the first-level cache. Each row keeps its largest score so far and the sum of its weights, and
scales what it has summed down when a later block has a larger score. A weight under 1e-38 of its row's
largest becomes zero. */

#include <float.h>

#define MAX_MASKS 4
#define MAX_STAGES 3
/* A mask for each, and the two tables of each stage's rotation. */
#define MAX_BROADCAST (MAX_MASKS + 2 * MAX_STAGES)
#define MAX_ATTENTION_ARRAYS (MAX_BROADCAST + 3 * MAX_STAGES + 1)
#define MAX_BLOCK_KEYS 512
/* The elements in a block of keys or of values, and in the context of a block of queries. */
#define KEY_BLOCK (64 * 256)
#define CONTEXT_BLOCK (MAX_BLOCK * TILE_ROWS * 64)

/* A row has room for a vector after its last score, and so the rows do not share the sets of the cache. */
typedef float Scores[TILE_ROWS][MAX_BLOCK_KEYS + STRIP];

/* A cache and the rows that join it, perhaps rotated. */
typedef struct {
    int result, past, rotates;
    int64_t batch, past_rows, new_rows, width;
    Matrices new, cosines, sines;
} Stage;

typedef struct AttentionWork AttentionWork;

typedef struct {
    uint32_t constants;
    /* Works out the sizes, the strides and the outputs' shapes. Returns whether the inputs fit each other. */
    int (*measure)(Tensor *, AttentionWork *);
    int64_t width, value_width;
    int stages, masks, zeroes_nan;
    const char *mask_bytes;
    const Tiles *score_tiles, *context_tiles;
    /* Scales and masks a row of scores in place, given where each mask has it. Null if there is nothing to do. */
    void (*score)(float *, const char *const *, int64_t);
} Attention;

struct AttentionWork {
    const Attention *plan;
    int64_t batch, queries, keys;
    Matrices query, key, value, context, masks[MAX_MASKS];
    Stage stages[MAX_STAGES];
    Rows cut;
    Tensor arrays[MAX_ATTENTION_ARRAYS];
};

/* Lays an array along `frame` as ONNX broadcasts it. Returns whether it fits. */
static int broadcast(Matrices *matrices, const Tensor *arrays, int array, int rank, const int64_t *frame) {
    const Tensor *tensor = &arrays[array];
    int64_t stride = 1;
    matrices->array = array, matrices->offset = 0, matrices->terms = rank - 2;
    for (int axis = rank - 1, own = tensor->rank - 1; axis >= 0; axis--, own--) {
        const int64_t size = own < 0 ? 1 : tensor->dims[own], step = size == 1 ? 0 : stride;
        if (size != 1 && size != frame[axis]) return 0;
        if (axis >= rank - 2)
            *(axis == rank - 1 ? &matrices->column_stride : &matrices->row_stride) = step;
        else
            matrices->batch[axis].size = frame[axis], matrices->batch[axis].stride = step;
        stride *= size;
    }
    return tensor->rank <= rank;
}

static void run_stage_task(void *given, size_t task) {
    const AttentionWork *work = given;
    const Stage *stage = work->stages;
    while (task >= stage->batch) task -= stage++->batch;
    const int64_t width = stage->width, half = width / 2, kept = stage->past_rows * width;
    float *restrict to = (float *)work->arrays[stage->result].data + task * (kept + stage->new_rows * width);
    if (kept) memcpy(to, (const float *)work->arrays[stage->past].data + task * kept, kept * sizeof(float));
    if (!stage->new_rows) return;
    const float *x = element(work->arrays, &stage->new, task, 0, 0);
    const float *cosines = stage->rotates ? element(work->arrays, &stage->cosines, task, 0, 0) : NULL;
    const float *sines = stage->rotates ? element(work->arrays, &stage->sines, task, 0, 0) : NULL;
    to += kept;
    for (int64_t row = 0; row < stage->new_rows; row++, to += width, x += stage->new.row_stride) {
        if (!stage->rotates) {
            memcpy(to, x, width * sizeof(float));
            continue;
        }
        const float *cosine = cosines + row * stage->cosines.row_stride, *sine = sines + row * stage->sines.row_stride;
#pragma omp simd
        for (int64_t i = 0; i < half; i++) {
            to[i] = x[i] * cosine[i] + -x[half + i] * sine[i];
            to[half + i] = x[half + i] * cosine[half + i] + x[i] * sine[half + i];
        }
    }
}

/* e to a power that is not positive. What would be subnormal becomes zero, and NaN passes. */
INLINE Vector decayed(Vector x) {
    const float rounder = ROUNDER + 127;
    const Vector power = larger(repeated(-127), x * 1.44269504f), rounded = power + rounder, r = power - (rounded - rounder);
    const float terms[] = {0.00967151667f, 0.0555073375f, 0.24022242f, 0.693146978f, 1};
    Vector near = repeated(0.00132647387f);
    UNROLLED for (int term = 0; term < 5; term++) near = multiply_add(near, r, repeated(terms[term]));
    return near * (Vector)((Bits)rounded << 23);
}

/* The total is kept lane by lane. */
typedef struct {
    Vector largest, total;
} Softmax;

/* Turns rows of scores into weights, which are yet to be divided by their totals. Each step takes all the rows, so
that the CPU has one row's work to do while it waits for another's. */
INLINE void weigh(Scores scores, int64_t rows, int64_t count, Softmax *so_far, float *context, int64_t padded, int is_first) {
    const int64_t vectors = pieces(count, LANES);
    Vector largest[TILE_ROWS];
    for (int64_t row = 0; row < rows; row++) {
        const Vector *const own = (Vector *)scores[row];
        Vector even = is_first ? repeated(-FLT_MAX) : so_far[row].largest, odd = larger(own[vectors - 1], even);
        for (int64_t each = 0; each + 1 < vectors; each += 2) even = larger(own[each], even), odd = larger(own[each + 1], odd);
        largest[row] = larger(even, odd);
    }
    for (int64_t row = 0; row < rows; row++) largest[row] = largest_across(largest[row]);
    for (int64_t row = 0; row < rows; row++) {
        Vector *const own = (Vector *)scores[row], total = is_first ? (Vector){0} : so_far[row].total;
        const Vector top = largest[row];
        if (!is_first) {
            const Vector scale = decayed(so_far[row].largest - top);
            for (int64_t column = 0; column < padded; column += LANES) *(Vector *)(context + row * padded + column) *= scale;
            total *= scale;
        }
        for (int64_t each = 0; each < vectors; each++) total += own[each] = decayed(own[each] - top);
        so_far[row] = (Softmax){top, total};
    }
}

INLINE void multiply_panels(const Tiles *tiles, Tile *tile, const float *panels, float *sums, int64_t height, int64_t width) {
    for (int64_t column = 0; column < width; column += PANEL) {
        tile->panel = panels + column * tile->depth, tile->sums = sums + column;
        (*tiles)[height - 1][pieces(least(PANEL, width - column), STRIP) - 1](tile);
    }
}

/* `masks` are where each has the first key of the block, in the task's first row. */
INLINE void score_row(const AttentionWork *work, float *scores, const char *const *masks, int64_t row, int64_t count) {
    const char *rows[MAX_MASKS];
    uint64_t spread[MAX_MASKS][MAX_BLOCK_KEYS];
    for (int mask = 0; mask < work->plan->masks; mask++) {
        const int bytes = work->plan->mask_bytes[mask];
        rows[mask] = masks[mask] + row * work->masks[mask].row_stride * bytes;
        if (work->masks[mask].column_stride) continue;
        for (int64_t key = 0; key < count; key++) memcpy((char *)spread[mask] + key * bytes, rows[mask], bytes);
        rows[mask] = (const char *)spread[mask];
    }
    if (work->plan->score) work->plan->score(scores, rows, count);
    if (count % LANES) *(Vector *)(scores + count) = repeated(-INFINITY);
}

static void write_context(const AttentionWork *work, int64_t batch, float *restrict to, const float *sums, float total) {
    const int64_t width = work->plan->value_width;
    if (total > 0 || (work->keys && !work->plan->zeroes_nan)) {
        const float share = 1 / total;
#pragma omp simd
        for (int64_t column = 0; column < width; column++) to[column] = sums[column] * share;
        return;
    }
    /* Every weight is zero, which an infinite value still turns into NaN. */
    static const float zeros[MAX_BLOCK_KEYS];
    memset(to, 0, width * sizeof(float));
    for (int64_t key = 0; key < work->keys; key += MAX_BLOCK_KEYS)
        multiply_row(to, zeros, element(work->arrays, &work->value, batch, key, 0), work->value.row_stride,
                     work->value.column_stride, least(MAX_BLOCK_KEYS, work->keys - key), width);
}

static void run_attention_task(void *given, size_t task) {
    const AttentionWork *work = given;
    const Attention *plan = work->plan;
    const Rows *cut = &work->cut;
    const int64_t batch = task / cut->blocks, first = task % cut->blocks * cut->block;
    const int64_t last = least(first + cut->block, cut->tiles), top = top_of(cut, first), rows = top_of(cut, last) - top;
    const int64_t padded = rounded_up(plan->value_width, STRIP);
    const int64_t most_keys = least(MAX_BLOCK_KEYS, KEY_BLOCK / most(plan->width, padded) / PANEL * PANEL);
    const int64_t block = rounded_up(pieces(work->keys, most(1, pieces(work->keys, most_keys))), PANEL);
    const int is_one_row = work->queries == 1 && work->query.column_stride == 1;
    const float *queries = element(work->arrays, &work->query, batch, top, 0);

    _Alignas(64) float keys[KEY_BLOCK], values[KEY_BLOCK], context[CONTEXT_BLOCK];
    _Alignas(64) Scores scores;
    _Alignas(64) Softmax softmax[MAX_BLOCK * TILE_ROWS];
    if (is_one_row) memset(context, 0, padded * sizeof(float));
    for (int64_t done = 0; done < work->keys; done += block) {
        const int64_t count = least(block, work->keys - done);
        const float *key = element(work->arrays, &work->key, batch, 0, done);
        const float *value = element(work->arrays, &work->value, batch, done, 0);
        const char *masks[MAX_MASKS];
        for (int mask = 0; mask < plan->masks; mask++)
            masks[mask] = work->arrays[work->masks[mask].array].data +
                          offset_of(&work->masks[mask], batch, top, done) * plan->mask_bytes[mask];
        if (!is_one_row) {
            pack(keys, key, work->key.row_stride, work->key.column_stride, plan->width, count);
            pack(values, value, work->value.row_stride, work->value.column_stride, count, plan->value_width);
        }
        Tile scoring = {.row_stride = work->query.row_stride, .depth_stride = work->query.column_stride, .depth = plan->width,
                        .ahead = (uintptr_t)keys, .sums_stride = scores[1] - scores[0]};
        Tile summing = {.left = scores[0], .row_stride = scoring.sums_stride, .depth = count, .ahead = (uintptr_t)values,
                        .sums_stride = padded, .resume = done > 0};
        for (int64_t number = first, row = 0, height; number < last; number++, row += height) {
            height = cut->low + (number < cut->higher);
            scoring.left = queries + row * scoring.row_stride;
            if (is_one_row)
                multiply_row(memset(scores, 0, count * sizeof(float)), queries, key, work->key.row_stride,
                             work->key.column_stride, plan->width, count);
            else
                multiply_panels(plan->score_tiles, &scoring, keys, scores[0], height, count);
            for (int64_t each = 0; each < height; each++) score_row(work, scores[each], masks, row + each, count);
            weigh(scores, height, count, softmax + row, context + row * padded, padded, !done);
            if (is_one_row)
                multiply_row(context, scores[0], value, work->value.row_stride, work->value.column_stride, count, plan->value_width);
            else
                multiply_panels(plan->context_tiles, &summing, values, context + row * padded, height, plan->value_width);
        }
    }
    float *const to = element(work->arrays, &work->context, batch, top, 0);
    for (int64_t row = 0; row < rows; row++)
        write_context(work, batch, to + row * work->context.row_stride, context + row * padded,
                      work->keys ? sum_across(softmax[row].total)[0] : 0);
}

static Status *run_attention(const Kernel *kernel, Context *context) {
    AttentionWork work;
    const Attention *plan = work.plan = kernel->plan;
    TRY(read_inputs(context, 0, kernel->inputs, plan->constants, work.arrays));
    if (!plan->measure(work.arrays, &work)) return MISMATCH;
    TRY(make_outputs(context, 0, kernel->outputs, work.arrays + kernel->inputs));
    int64_t tasks = 0, copied = 0;
    for (const Stage *stage = work.stages; stage < work.stages + plan->stages; stage++)
        tasks += stage->batch, copied += stage->batch * (stage->past_rows + stage->new_rows) * stage->width;
    TRY(run_tasks(context, run_stage_task, tasks, &work, copied * TILE_ROWS >= SHARED_WORK));

    const int64_t max_block = least(MAX_BLOCK, CONTEXT_BLOCK / TILE_ROWS / rounded_up(plan->value_width, STRIP));
    const int64_t multiplications = work.batch * most(work.queries, TILE_ROWS) * work.keys * (plan->width + plan->value_width);
    work.cut = cut_rows(work.queries, max_block, work.batch);
    return run_tasks(context, run_attention_task, work.batch * work.cut.blocks, &work, multiplications >= SHARED_WORK);
}

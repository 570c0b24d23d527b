/* Runs products. A task is a block of rows times a panel of columns, taken a chunk of the depth at a time. */

#define CHUNK_DEPTH 384
/* In tiles. */
#define MAX_BLOCK 48
#define MIN_BLOCK 8
#define MAX_JOINED 3
/* A right factor of up to this many elements stays in a core's cache while the rows pass by. */
#define CACHED_FACTOR (1 << 17)
/* Fewer multiplications than this are not worth waking another thread. */
#define SHARED_WORK (1 << 18)

/* Finishing a tile fetches what the one below it will read and write, which then arrives during the multiplying.
After the last tile that lies outside the array, so the address is no pointer until it is used. */
INLINE void fetch(const char *array, uint64_t first, uint64_t count, uint64_t bytes) {
    for (uint64_t line = 0; line < count * bytes; line += 64)
        __builtin_prefetch((const void *)((uintptr_t)array + first * bytes + line));
}

/* A batch of matrices in one of a kernel's arrays, which are its inputs and then its outputs. Strides are in elements. */
typedef struct {
    int array;
    int64_t offset, row_stride, column_stride;
    int terms;
    struct {
        int64_t size, stride;
    } batch[MAX_RANK];
} Matrices;

static int64_t offset_of(const Matrices *matrices, uint64_t matrix, int64_t row, int64_t column) {
    int64_t offset = matrices->offset + row * matrices->row_stride + column * matrices->column_stride;
    for (int term = matrices->terms - 1; matrix && term >= 0; matrix /= matrices->batch[term--].size)
        offset += matrix % matrices->batch[term].size * matrices->batch[term].stride;
    return offset;
}

INLINE float *element(const Tensor *arrays, const Matrices *matrices, uint64_t matrix, int64_t row, int64_t column) {
    return (float *)arrays[matrices->array].data + offset_of(matrices, matrix, row, column);
}

/* Rows are shared evenly among tiles, since a tile of one or two rows takes nearly as long as one of three. */
typedef struct {
    int64_t tiles, low, higher, block, blocks;
} Rows;

/* `others` is the number of tasks that there are for each block. */
static Rows cut_rows(int64_t rows, int64_t max_block, int64_t others) {
    if (!rows || !others) return (Rows){0};
    const int64_t tiles = pieces(rows, TILE_ROWS);
    const int64_t wanted = most(pieces(tiles, max_block), least(pieces(2 * processors, others), tiles / MIN_BLOCK));
    const int64_t block = pieces(tiles, wanted);
    return (Rows){tiles, rows / tiles, rows % tiles, block, pieces(tiles, block)};
}

INLINE int64_t top_of(const Rows *rows, int64_t tile) { return tile * rows->low + least(tile, rows->higher); }

typedef struct ProductWork ProductWork;

typedef struct {
    int inputs, outputs;
    uint32_t constants;
    /* Works out the sizes, the strides and the outputs' shapes. Returns whether the inputs fit each other. */
    int (*measure)(Tensor *, ProductWork *);
    /* Whether the right factor is in panels already, and whether the result is the bare sums, in rows. */
    int packed, bare;
    const Tiles *tiles;
    /* Applies the steps to a tile, given its first flat index, its rows and its width. */
    void (*finish)(const Tensor *, const float *, int64_t, int64_t, int64_t);
} Product;

struct ProductWork {
    const Product *plan;
    int64_t batch, rows, depth, columns, panels, tasks;
    Matrices left, right, result;
    Rows cut;
    Tensor arrays[MAX_ARRAYS];
};

static void run_product_task(void *given, size_t task) {
    const ProductWork *work = given;
    while (task >= work->tasks) task -= work++->tasks;
    const Product *plan = work->plan;
    const Rows *cut = &work->cut;
    const int64_t batch = task / (cut->blocks * work->panels), within = task % (cut->blocks * work->panels);
    const int by_rows = work->depth * work->columns <= CACHED_FACTOR;
    const int64_t first = (by_rows ? within / work->panels : within % cut->blocks) * cut->block;
    const int64_t last = least(first + cut->block, cut->tiles), top = top_of(cut, first);
    const int64_t column = (by_rows ? within % work->panels : within / cut->blocks) * PANEL;
    const int64_t width = least(PANEL, work->columns - column), strips = pieces(width, STRIP);
    const float *left = element(work->arrays, &work->left, batch, top, 0);
    const float *right = element(work->arrays, &work->right, batch, 0, column);
    const int64_t flat = (batch * work->rows + top) * work->columns + column;

    _Alignas(64) float panel[CHUNK_DEPTH * PANEL], sums[MAX_BLOCK * TILE_ROWS * PANEL];
    if (work->rows == 1 && !plan->packed && work->left.column_stride == 1) {
        memset(sums, 0, PANEL * sizeof(float));
        multiply_row(sums, left, right, work->right.row_stride, work->right.column_stride, work->depth, width);
        return plan->finish(work->arrays, sums, flat, 1, width);
    }
    const int64_t chunks = most(1, pieces(work->depth, CHUNK_DEPTH)), chunk = rounded_up(pieces(work->depth, chunks), STRIP);
    const int direct = plan->bare && width % STRIP == 0 && work->depth;
    if (!work->depth) memset(sums, 0, TILE_ROWS * PANEL * sizeof(float));
    float *const first_sum = direct ? element(work->arrays, &work->result, batch, top, column) : sums;
    Tile tile = {.panel = panel, .row_stride = work->left.row_stride, .depth_stride = work->left.column_stride};
    tile.sums_stride = direct ? work->result.row_stride : PANEL;
    if (plan->packed) tile.ahead_step = least(64, pieces(PASS(TILE_ROWS) * sizeof(Vector), last - first));
    int64_t done = 0;
    do {
        tile.depth = least(chunk, work->depth - done), tile.resume = done > 0;
        if (plan->packed)
            tile.panel = right + done * strips * STRIP;
        else
            pack(panel, right + done * work->right.row_stride, work->right.row_stride, work->right.column_stride, tile.depth, width);
        tile.ahead = (uintptr_t)(tile.panel + (plan->packed ? tile.depth * strips * STRIP : 0));
        for (int64_t number = first, row = 0, height; number < last; number++, row += height) {
            height = cut->low + (number < cut->higher);
            tile.left = left + row * tile.row_stride + done * tile.depth_stride;
            tile.sums = first_sum + (direct || chunks > 1 ? row * tile.sums_stride : 0);
            if (tile.depth) (*plan->tiles)[height - 1][strips - 1](&tile);
            if (!direct && done + tile.depth == work->depth)
                plan->finish(work->arrays, tile.sums, flat + row * work->columns, height, width);
        }
    } while ((done += chunk) < work->depth);
}

/* The plan is a list of products that ends with a null pointer. They wake the threads once between them. */
static Status *run_products(const Kernel *kernel, Context *context) {
    ProductWork all[MAX_JOINED], *work = all;
    int64_t inputs = 0, outputs = 0, tasks = 0, multiplications = 0;
    for (const Product *const *plans = kernel->plan; *plans; plans++, work++) {
        const Product *plan = work->plan = *plans;
        TRY(read_inputs(context, inputs, plan->inputs, plan->constants, work->arrays));
        if (!plan->measure(work->arrays, work)) return MISMATCH;
        TRY(make_outputs(context, outputs, plan->outputs, work->arrays + plan->inputs));
        work->panels = pieces(work->columns, PANEL);
        work->cut = cut_rows(work->rows, MAX_BLOCK, work->batch * work->panels);
        work->tasks = work->batch * work->cut.blocks * work->panels;
        inputs += plan->inputs, outputs += plan->outputs, tasks += work->tasks;
        /* A few rows wait for the right factor to arrive, as long as a whole tile's work would take. */
        multiplications += work->batch * most(work->rows, TILE_ROWS) * work->depth * work->columns;
    }
    return run_tasks(context, run_product_task, tasks, all, multiplications >= SHARED_WORK);
}

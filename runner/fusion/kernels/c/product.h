/* Runs a product. A task is a block of rows times a panel of columns, taken a chunk of the depth at a time. */

#define CHUNK_DEPTH 384
#define MAX_BLOCK_ROWS (48 * TILE_ROWS)
#define MIN_BLOCK_ROWS (8 * TILE_ROWS)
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

typedef struct {
    /* Where each matrix of the batch starts. */
    int64_t (*start)(uint64_t);
    int64_t row_stride, column_stride;
} Matrices;

typedef struct {
    int64_t batch, rows, depth, columns;
    /* The result is given only where there are no steps, and sums can go straight there. */
    Matrices left, right, result;
    /* Whether the right factor is in panels already. */
    int packed;
    /* For whole tiles, the last in a row, the last in a column, and the last of all. */
    void (*multiply[4])(const Tile *);
    /* For whole panels and the last: applies the steps to a tile, given its first flat index and its rows. */
    void (*finish[2])(char *const *, const float *, int64_t, int64_t);
    /* The elements in each input. Then each result's rank, followed by its shape. */
    const int64_t *counts, *shapes;
} Product;

typedef struct {
    const Product *plan;
    int64_t block_rows, blocks, panels;
    char *data[MAX_ARRAYS];
} ProductWork;

INLINE int64_t pieces(int64_t size, int64_t piece) { return (size + piece - 1) / piece; }

static void run_product_task(void *given, size_t task) {
    const ProductWork *work = given;
    const Product *plan = work->plan;
    const int64_t batch = task / (work->blocks * work->panels), within = task % (work->blocks * work->panels);
    const int by_rows = plan->depth * plan->columns <= CACHED_FACTOR;
    const int64_t top = (by_rows ? within / work->panels : within % work->blocks) * work->block_rows;
    const int64_t column = (by_rows ? within % work->panels : within / work->blocks) * PANEL;
    const int64_t rows = least(work->block_rows, plan->rows - top), width = least(PANEL, plan->columns - column);
    const float *left = (const float *)work->data[0] + plan->left.start(batch) + top * plan->left.row_stride;
    const float *right = (const float *)work->data[1] + plan->right.start(batch);
    const int64_t chunks = pieces(plan->depth, CHUNK_DEPTH), chunk = pieces(pieces(plan->depth, chunks), 16) * 16;

    _Alignas(64) float panel[CHUNK_DEPTH * PANEL], sums[MAX_BLOCK_ROWS * PANEL];
    Tile tile = {.panel = panel, .row_stride = plan->left.row_stride, .depth_stride = plan->left.column_stride};
    const int direct = plan->result.start && width % TILE_STEP == 0;
    float *const first_sum = direct ? (float *)work->data[2] + plan->result.start(batch) + top * plan->result.row_stride + column : sums;
    tile.sums_stride = direct ? plan->result.row_stride : PANEL;
    if (plan->packed) tile.ahead_step = pieces(PANEL * sizeof(float), pieces(rows, TILE_ROWS));
    for (int64_t done = 0; done < plan->depth; done += chunk) {
        tile.depth = least(chunk, plan->depth - done), tile.resume = done > 0;
        if (plan->packed)
            tile.panel = right + column * plan->depth + done * PANEL;
        else
            pack(panel, right + done * plan->right.row_stride + column * plan->right.column_stride,
                 plan->right.row_stride, plan->right.column_stride, tile.depth, width);
        tile.ahead = (uintptr_t)(tile.panel + (plan->packed ? tile.depth * PANEL : 0));
        for (int64_t row = 0; row < rows; row += TILE_ROWS) {
            tile.left = left + row * tile.row_stride + done * tile.depth_stride;
            tile.sums = first_sum + (direct || chunks > 1 ? row * tile.sums_stride : 0);
            plan->multiply[2 * (rows - row < TILE_ROWS) + (width < PANEL)](&tile);
            tile.ahead += tile.depth * tile.ahead_step;
            if (!direct && done + tile.depth == plan->depth)
                plan->finish[width < PANEL](work->data, tile.sums, (batch * plan->rows + top + row) * plan->columns + column,
                                            least(TILE_ROWS, rows - row));
        }
    }
}

static Status *run_product(const Kernel *kernel, Context *context) {
    const Product *plan = kernel->plan;
    ProductWork work = {plan, .panels = pieces(plan->columns, PANEL)};
    for (int input = 0; input < kernel->inputs; input++) {
        Tensor tensor;
        TRY(read_input(context, input, &tensor));
        if (tensor.count != plan->counts[input]) return MISMATCH;
        work.data[input] = tensor.data;
    }
    const int64_t *shape = plan->shapes;
    for (int output = 0; output < kernel->outputs; output++, shape += 1 + shape[0])
        TRY(make_output(context, output, shape + 1, shape[0], &work.data[kernel->inputs + output]));

    const int64_t needed = pieces(plan->rows, MAX_BLOCK_ROWS);
    const int64_t wanted = least(pieces(2 * processors, plan->batch * work.panels), plan->rows / MIN_BLOCK_ROWS);
    work.block_rows = pieces(pieces(plan->rows, wanted > needed ? wanted : needed), TILE_ROWS) * TILE_ROWS;
    work.blocks = pieces(plan->rows, work.block_rows);
    const size_t tasks = plan->batch * work.blocks * work.panels;
    if (plan->batch * plan->rows * plan->depth * plan->columns >= SHARED_WORK)
        return run_tasks(context, run_product_task, tasks, &work);
    for (size_t task = 0; task < tasks; task++) run_product_task(&work, task);
    return NULL;
}

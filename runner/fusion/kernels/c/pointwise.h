/* Runs a region's loop nest: works out its sizes from the inputs, and shares it among the threads. */

#include <string.h>

/* In vector instructions times elements. Less than this is not worth waking another thread. */
#define TASK_WORK (1 << 17)
#define MIN_TASK_ELEMENTS 1024
#define SPREAD 256

/* A part of the loops: how many steps each takes, where each array starts, and its strides in elements. */
typedef struct {
    int64_t count[MAX_RANK];
    char *data[MAX_ARRAYS];
    int64_t stride[MAX_ARRAYS][MAX_RANK];
} Box;

/* A size: the product of the axes in a mask, times `factor`, over `divisor`. */
typedef struct {
    uint32_t axes;
    int64_t factor, divisor;
} Formula;

typedef struct {
    void (*nest)(const Box *);
    int cost, rank, result_rank;
    /* The loops' sizes, with 1 for those that the inputs decide. */
    const int64_t *loops;
    /* For each input, its size along each loop, from its own shape. Then the result's shape, from the loops. */
    const Formula *sizes;
    const char *element_bytes;
    /* The inputs that the nest reads element by element in its innermost loop. */
    uint32_t streamed;
    /* Whether it sums over its innermost loop, which then cannot be cut. */
    int reduces;
} Pointwise;

typedef struct {
    const Pointwise *plan;
    int arrays;
    Box whole;
    /* A task takes one step of each loop before `split`, `chunk` steps of that one, and all of the later ones. */
    int split;
    int64_t chunk, chunks;
    /* The streamed inputs whose last dimension turned out to be broadcast. */
    uint32_t spread;
} Work;

/* Negative where the shape does not fit the formula. */
static int64_t evaluate(const Formula *formula, const int64_t *dims, size_t rank) {
    if (!formula->axes) return formula->factor;
    if (formula->axes >> rank) return -1;
    int64_t size = formula->factor;
    for (size_t axis = 0; axis < rank; axis++)
        if (formula->axes >> axis & 1) size *= dims[axis];
    return size % formula->divisor ? -1 : size / formula->divisor;
}

/* Narrows `box` to `count` steps of a loop, from step `first` on. */
static void narrow(const Work *work, Box *box, int axis, int64_t first, int64_t count) {
    box->count[axis] = count;
    for (int array = 0; array < work->arrays; array++)
        box->data[array] += first * box->stride[array][axis] * work->plan->element_bytes[array];
}

static void copy_box(const Work *work, Box *to, const Box *from) {
    memcpy(to, from, offsetof(Box, stride) + work->arrays * sizeof from->stride[0]);
}

/* Runs the box piece by piece, with each broadcast element repeated in a buffer for the nest to stream. */
static void run_spread(const Work *work, const Box *box, int axis) {
    const int innermost = axis == work->plan->rank - 1;
    const int64_t step = innermost ? SPREAD : 1;
    uint64_t repeated[innermost ? work->arrays : 1][SPREAD];
    for (int64_t first = 0; first < box->count[axis]; first += step) {
        Box piece;
        copy_box(work, &piece, box);
        narrow(work, &piece, axis, first, box->count[axis] - first < step ? box->count[axis] - first : step);
        if (!innermost) {
            run_spread(work, &piece, axis + 1);
            continue;
        }
        for (int array = 0; array < work->arrays; array++) {
            if (!(work->spread >> array & 1)) continue;
            const int bytes = work->plan->element_bytes[array];
            piece.data[array] = (char *)repeated[array];
            for (int64_t index = 0; first == 0 && index < piece.count[axis]; index++)
                memcpy(piece.data[array] + index * bytes, box->data[array], bytes);
        }
        work->plan->nest(&piece);
    }
}

static void run_pointwise_task(void *given, size_t task) {
    const Work *work = given;
    Box box;
    copy_box(work, &box, &work->whole);
    const int64_t first = task % work->chunks * work->chunk, left = box.count[work->split] - first;
    narrow(work, &box, work->split, first, left < work->chunk ? left : work->chunk);
    task /= work->chunks;
    for (int axis = work->split - 1; axis >= 0; axis--) {
        narrow(work, &box, axis, task % work->whole.count[axis], 1);
        task /= work->whole.count[axis];
    }
    if (work->spread)
        run_spread(work, &box, 0);
    else
        work->plan->nest(&box);
}

/* Returns the number of tasks. */
static size_t share(Work *work) {
    const int64_t *count = work->whole.count;
    int64_t wanted = TASK_WORK / work->plan->cost, inner = 1;
    if (wanted < MIN_TASK_ELEMENTS) wanted = MIN_TASK_ELEMENTS;
    int split = work->plan->rank - 1;
    if (work->plan->reduces && wanted < count[split]) wanted = count[split];
    while (split > 0 && inner * count[split] <= wanted) inner *= count[split--];
    const int64_t pieces = inner * count[split] / wanted;
    work->split = split;
    work->chunk = pieces > 1 ? (count[split] + pieces - 1) / pieces : count[split];
    /* Whole vectors. */
    if (inner == 1) work->chunk = (work->chunk + 63) / 64 * 64;
    size_t tasks = work->chunks = (count[split] + work->chunk - 1) / work->chunk;
    for (int axis = 0; axis < split; axis++) tasks *= count[axis];
    return tasks;
}

static Status *lay_input(Work *work, int input, Context *context) {
    const Pointwise *plan = work->plan;
    Tensor tensor;
    TRY(read_input(context, input, &tensor));
    work->whole.data[input] = tensor.data;
    int64_t stride = 1;
    for (int axis = plan->rank - 1; axis >= 0; axis--) {
        const int64_t size = evaluate(&plan->sizes[input * plan->rank + axis], tensor.dims, tensor.rank);
        int64_t *loop = &work->whole.count[axis];
        if (size < 0 || (size != 1 && *loop != 1 && size != *loop)) return MISMATCH;
        if (size != 1) *loop = size;
        if (size == 1 && axis == plan->rank - 1) work->spread |= plan->streamed & 1u << input;
        work->whole.stride[input][axis] = size == 1 ? 0 : stride;
        stride *= size;
    }
    return stride == tensor.count ? NULL : MISMATCH;
}

static Status *run_pointwise(const Kernel *kernel, Context *context) {
    const Pointwise *plan = kernel->plan;
    const int output = kernel->inputs, last = plan->rank - 1;
    Work work;
    work.plan = plan, work.arrays = output + 1, work.spread = 0;
    memcpy(work.whole.count, plan->loops, plan->rank * sizeof(int64_t));
    for (int input = 0; input < kernel->inputs; input++) TRY(lay_input(&work, input, context));
    if (work.whole.count[last] == 1) work.spread = 0;
    if (work.spread && plan->reduces) return MISMATCH;

    int64_t dims[MAX_RANK], elements = 1, stored = 1;
    for (int axis = last; axis >= 0; axis--) {
        work.whole.stride[output][axis] = elements;
        elements *= work.whole.count[axis];
    }
    for (int axis = 0; axis < plan->result_rank; axis++) {
        dims[axis] = evaluate(&plan->sizes[output * plan->rank + axis], work.whole.count, plan->rank);
        if (dims[axis] < 0) return MISMATCH;
        stored *= dims[axis];
    }
    if (stored != elements) return MISMATCH;
    TRY(make_output(context, 0, dims, plan->result_rank, &work.whole.data[output]));
    return elements ? run_tasks(context, run_pointwise_task, share(&work), &work, 1) : NULL;
}

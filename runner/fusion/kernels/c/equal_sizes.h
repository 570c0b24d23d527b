/* Checks that the axes of the model's inputs that share a name have one size. */

#include <stdio.h>

/* An input's number among the model's and among the kernel's. */
typedef struct {
    int number, input, axis;
} Axis;

typedef struct {
    int pairs;
    const Axis *axes;
} EqualSizes;

static Status *run_size_check(const Kernel *kernel, Context *context) {
    const EqualSizes *plan = kernel->plan;
    Tensor inputs[kernel->inputs], nothing = {.rank = 1};
    for (int input = 0; input < kernel->inputs; input++) TRY(read_input(context, input, &inputs[input]));
    for (const Axis *pair = plan->axes; pair < plan->axes + 2 * plan->pairs; pair += 2) {
        const long long one = inputs[pair[0].input].dims[pair[0].axis], other = inputs[pair[1].input].dims[pair[1].axis];
        if (one == other) continue;
        char text[320];
        snprintf(text, sizeof text,
                 "Fusewatch: the model gives one name to axis %d of input %d and axis %d of input %d, counted from 0, but "
                 "their sizes are %lld and %lld. If they may differ, give each a name of its own and fuse the model again.",
                 pair[0].axis, pair[0].number, pair[1].axis, pair[1].number, one, other);
        return CreateStatus(1, text);
    }
    return make_outputs(context, 0, 1, &nothing);
}

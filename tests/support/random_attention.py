"""Attention in the many ways that exporters write it, for `random_graphs`.

Scores are small whole numbers times a power of two, and values are not negative, so only Softmax rounds.
"""

import numpy as np

FLOAT = "float32"
LOWEST = np.finfo(FLOAT).min


class _Attention:
    def __init__(self, build):
        self.build, pick = build, build.pick
        groups, self.repeats = pick([1, 2, 3]), pick([1, 1, 2, 3])
        self.sizes = {
            "batch": pick([1, 1, 2, 3]),
            "new": pick([1, 1, 2, 5, 7, 13, 20, 50]),
            "past": pick([0, 1, 9, 63, 270, 530]),
            "others": pick([1, 3, 16, 33, 65, 260, 515]),
            "heads": groups * self.repeats,
            "groups": groups,
            "width": pick([2, 8, 16, 18, 32, 64, 80]),
        }
        self.sizes["values"] = pick([self.sizes["width"]] * 2 + [1, 24, 130])
        self.has_cache = pick([False, False, True])
        self.own_keys = "new" if self.has_cache else pick(["new", "new", "others"])
        self.sizes["keys"] = self.sizes[self.own_keys] + self.sizes["past"] * self.has_cache
        self.free = {name for name in ("batch", "new", "past", "others") if pick([False, True, True])}
        if self.free & {self.own_keys, "past" if self.has_cache else ""}:
            self.free.add("keys")

    def shape(self, names):
        return [self.sizes.get(name, name) for name in names]

    def given(self, names, numbers, dtype=FLOAT):
        shape = self.shape(names)
        names = [self.own_keys if name == "keys" and not self.has_cache else name for name in names]
        declared = [name if name in self.free else size for name, size in zip(names, shape, strict=True)]
        tensor = self.build.input(dtype, shape, declared)
        self.build.feed[tensor.name] = np.asarray(self.build.random.choice(np.array(numbers, dtype), shape))
        return tensor

    def node(self, op, inputs, shape=None, dtype=FLOAT, **attributes):
        shape = np.broadcast_shapes(*(each.shape for each in inputs)) if shape is None else shape
        return self.build.node(op, inputs, dtype, shape, keep=False, **attributes)

    def number(self, value):
        return self.build.constant(np.array(value, FLOAT))

    def transposed(self, tensor, *perm):
        return self.node("Transpose", [tensor], [tensor.shape[axis] for axis in perm], perm=perm)

    def target(self, tensor, sizes):
        """A shape from the tensor's own: a number, or in a list, the axis to take it from."""
        whole = self.node("Shape", [tensor], [len(tensor.shape)], "int64")
        parts = [
            self.node("Gather", [whole, self.build.integers(size)], [1], "int64")
            if isinstance(size, list)
            else self.build.integers([size])
            for size in sizes
        ]
        shape = [tensor.shape[size[0]] if isinstance(size, list) else size for size in sizes]
        return self.node("Concat", parts, [len(parts)], "int64", axis=0), shape

    def reshaped(self, tensor, *sizes):
        target, shape = self.target(tensor, sizes)
        return self.node("Reshape", [tensor, target], shape, allowzero=1)

    def heads(self, length, count, width, numbers):
        way, merged = self.build.pick(["plain", "split", "part"]), self.sizes[count] * self.sizes[width]
        if way == "plain":
            return self.given(["batch", count, length, width], numbers)
        tokens = self.given(["batch", length, merged * (3 if way == "part" else 1)], numbers)
        if way == "part":
            tokens = self.build.pick(self.build.split(tokens, 3, 2))
        return self.transposed(self.reshaped(tokens, [0], [1], *self.shape([count, width])), 0, 2, 1, 3)

    def rotated(self, x, length):
        half, frame = x.shape[-1] // 2, self.build.pick([["batch", 1], [1, 1], []])
        cos, sin = (self.given([*frame, length, "width"], [-1, 0, 1]) for _ in range(2))
        low, high = self.build.pick(
            [self.build.split(x, 2, -1), (self.build.cut(x, 0, half, 3), self.build.cut(x, half, 2**62, -1))]
        )
        # Not always the usual way round, which must then be seen to be something else.
        parts = self.build.pick([(high, low)] * 5 + [(low, high)])
        turned = self.node("Concat", [self.node("Neg", [parts[0]]), parts[1]], x.shape, axis=-1)
        terms = [self.node("Mul", [x, cos]), self.node("Mul", [turned, sin][:: self.build.pick([1, -1])])]
        return self.node("Add", terms[:: self.build.pick([1, -1])])

    def cached(self, new, width, numbers):
        if not self.has_cache:
            return new
        past = self.given(["batch", "groups", "past", width], numbers)
        present = self.node("Concat", [past, new], self.shape(["batch", "groups", "keys", width]), axis=2)
        self.build.tensors.append(present)
        self.build.shown.append(present)
        return present

    def shared(self, x):
        if self.repeats == 1:
            return x
        wider = self.node("Unsqueeze", [x, self.build.integers([2])], (*x.shape[:2], 1, *x.shape[2:]))
        spread = self.node(
            "Expand",
            [wider, *self.target(x, [[0], [1], self.repeats, [2], [3]])[:1]],
            (*x.shape[:2], self.repeats, *x.shape[2:]),
        )
        return self.reshaped(spread, [0], self.sizes["heads"], [3], [4])

    def masked(self, scores):
        pick = self.build.pick
        frame = [pick([name, 1]) for name in ("batch", "heads", "new")] + [pick(["keys"] * 5 + [1])]
        frame, way = frame[pick([0, 0, 2]) :], pick(["add", "add", "where", "scale", "cap"])
        hidden = pick([-np.inf, LOWEST, -10000.0])
        if way == "scale":
            return self.node(pick(["Mul", "Div"]), [scores, self.number(pick([0.5, 2]))])
        if way == "cap":
            return self.node("Mul", [self.node("Tanh", [scores]), self.number(4)])
        if way == "where":
            keeps = self.given(frame, pick([[0, 1], [0], [0] * 30 + [1]]), "bool")
            return self.node("Where", [keeps, scores, self.number(hidden)])
        numbers = pick([[0, hidden], [hidden], [hidden] * 30 + [0], [-2, 0, 3], [0] * 99 + [np.nan, np.inf]])
        return self.node("Add", [scores, self.given(frame, numbers)][:: pick([1, -1])])

    def write(self):
        pick, signed = self.build.pick, [-1, 0, 1]
        positive = pick([[0, 1, 2, 3]] * 5 + [[1] * 400 + [np.inf, np.nan]])
        q, k = (
            self.heads("new", "heads", "width", signed),
            self.heads(self.own_keys, "groups", "width", signed),
        )
        v = self.heads(self.own_keys, "groups", "values", positive)
        if pick([False, False, True]):
            q, k = self.rotated(q, "new"), self.rotated(k, self.own_keys)
        k, v = self.shared(self.cached(k, "width", signed)), self.shared(self.cached(v, "values", positive))
        shape = self.shape(["batch", "heads", "new", "keys"])
        if pick([False, True]):
            scores = self.node("ms.FusedMatMul", [q, k], shape, transB=1, alpha=pick([1.0, 0.25]))
        else:
            scores = self.node("MatMul", [q, self.transposed(k, 0, 1, 3, 2)], shape)
        for _ in range(pick([0, 1, 1, 2, 3])):
            scores = self.masked(scores)
        weights = self.node("Softmax", [scores], axis=pick([-1] * 8 + [3, 2]))
        if pick([False, True]):
            weights = self.node(
                "Where", [self.node("IsNaN", [weights], dtype="bool"), self.number(0), weights]
            )
        context = self.node("MatMul", [weights, v], self.shape(["batch", "heads", "new", "values"]))
        if pick([False, True, True]):
            context = self.reshaped(
                self.transposed(context, 0, 2, 1, 3), [0], [1], context.shape[1] * context.shape[3]
            )
        self.build.tensors.append(context)


def attention(build):
    _Attention(build).write()

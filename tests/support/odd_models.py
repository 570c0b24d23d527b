"""Valid models of every kind, which must all run and pass."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from support.models import HEADER

ML = '<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 3]>\n'
FUNCTIONS = '<ir_version: 8, opset_import: ["" : 17, "ours" : 1]>\n'
FUNCTION = '<domain: "ours", opset_import: ["" : 17, "ours" : 1]>\n'
CHAIN = "g (float[batch,4] x) => (float[batch,4] y) { a = Neg(x) b = Exp(a) y = Abs(b) }"
CLASSIFIER = """label, scores = ai.onnx.ml.LinearClassifier<
  coefficients = [1.0, 2.0, 3.0, -1.0], intercepts = [0.0, 0.5], post_transform = "SOFTMAX", LABELS>(x)
  y = ai.onnx.ml.ZipMap<KEYS>(scores)"""


def parse(text):
    return onnx.parser.parse_model(text if text.startswith("<") else HEADER + text)


def at_opset(opset, ir_version, graph):
    return parse(f'<ir_version: {ir_version}, opset_import: ["" : {opset}]>\n{graph}')


def classifier(key, labels, keys):
    body = CLASSIFIER.replace("LABELS", labels).replace("KEYS", keys)
    return parse(f"{ML} g (float[n,2] x) => ({key}[n] label, seq(map({key}, float)) y) {{ {body} }}")


def renamed(*names):
    model = parse(CHAIN)
    new = dict(zip("xaby", names, strict=True))
    for node in model.graph.node:
        node.input[0], node.output[0] = new[node.input[0]], new[node.output[0]]
        node.name = node.output[0]
    model.graph.input[0].name, model.graph.output[0].name = new["x"], new["y"]
    return model


def with_sparse_weights():
    model = parse("g (float[3,4] x) => (float[3,4] y) { m = Neg(w) a = Mul(x, m) y = Abs(a) }")
    values, places = (
        numpy_helper.from_array(np.float32([2, 3]), "w"),
        numpy_helper.from_array(np.int64([1, 7])),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [3, 4]))
    return model


def with_weights_as_inputs(opset, ir_version):
    graph = """g (float[1,2] x, float[2] w = {1, 2}) => (float[1,2] y) {
      m = Neg(w) a = Add(x, m) b = Relu(a) y = Tanh(b)
    }"""
    return at_opset(opset, ir_version, graph)


MODELS = {
    "strings": parse("g (string[n,2] x) => (string[2,n] y) { y = Transpose(x) }"),
    "a scalar string": parse("g (string x) => (string y) { y = Identity(x) }"),
    "a string constant": parse(
        """g (string[1] x) => (string[3] y) <string[1] w = {"été"}> {
          c = Concat<axis=0>(w, w) y = Concat<axis=0>(x, c)
        }"""
    ),
    "numbers as text": parse("g (float[3] x) => (string[3] y) { a = Neg(x) b = Abs(a) y = Cast<to=8>(b) }"),
    "bools": parse("g (bool[4] p, bool q) => (bool[4] y) { a = Not(p) y = Xor(a, q) }"),
    "scalars": parse("g (float x, int64 k) => (float y) { a = Cast<to=1>(k) b = Mul(x, a) y = Abs(b) }"),
    "bfloat16 inside": parse("g (float[4] x) => (float[4] y) { a = Cast<to=16>(x) y = Cast<to=1>(a) }"),
    "float8 out": at_opset(21, 10, "g (float[4] x) => (float8e4m3fn[4] y) { y = Cast<to=17>(x) }"),
    "a sequence in": parse(
        "g (seq(float[2]) x) => (float[?] y) { a = ConcatFromSequence<axis=0>(x) b = Neg(a) y = Abs(b) }"
    ),
    "a sequence out": parse(
        "g (float[3,2] x) => (seq(float[1,2]) y) { a = Neg(x) b = Abs(a) y = SplitToSequence(b) }"
    ),
    "a sequence of strings": parse("g (seq(string[2]) x) => (seq(string[2]) y) { y = Identity(x) }"),
    "a mapped sequence": parse(
        """g (seq(float[2]) x) => (seq(float[2]) y) {
          y = SequenceMap<body = b (float[2] i) => (float[2] o) { o = Neg(i) }>(x)
        }"""
    ),
    "an optional in": parse(
        "g (optional(float[n,2]) x) => (float[n,2] y) { a = OptionalGetElement(x) b = Neg(a) y = Abs(b) }"
    ),
    "an optional out": parse("g (float[2] x) => (optional(float[2]) y) { a = Neg(x) y = Optional(a) }"),
    "ZipMap by number": classifier("int64", "classlabels_ints = [0, 1]", "classlabels_int64s = [0, 1]"),
    "ZipMap by name": classifier(
        "string", 'classlabels_strings = ["thé", "b"]', 'classlabels_strings = ["thé", "b"]'
    ),
    "a map in": parse(
        f"""{ML} g (map(string, float) x) => (float[1,2] y) {{
          a = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(x) b = Neg(a) y = Abs(b)
        }}"""
    ),
    "a map by number in": parse(
        ML + "g (map(int64, float) x) => (float[1,?] y) { y = ai.onnx.ml.CastMap(x) }"
    ),
    "categories": parse(
        f"""{ML} g (string[n,1] x) => (float[n,1,2] y) {{
          y = ai.onnx.ml.OneHotEncoder<cats_strings = ["red", "blue"], zeros = 0>(x)
        }}"""
    ),
    "only ai.onnx.ml": parse(
        """<ir_version: 8, opset_import: ["ai.onnx.ml" : 1]> g (float[n,2] x) => (float[n,2] y) {
          y = ai.onnx.ml.Scaler<offset = [1.0], scale = [2.0]>(x)
        }"""
    ),
    "no inputs": parse("g () => (float[2] y) <float[2] w = {1, 2}> { a = Neg(w) y = Abs(a) }"),
    "no nodes": parse("g (float[2] x) => (float[2] x) { }"),
    "a weight as output": parse(
        "g (float[2] x) => (float[2] w, float[2] y) <float[2] w = {1, 2}> { a = Add(x, w) y = Abs(a) }"
    ),
    "an input as output": parse("g (float[n] x) => (float[n] x, float[n] y) { a = Neg(x) y = Abs(a) }"),
    "an unused input": parse("g (float[2] x, int64[n] k) => (float[2] y) { a = Neg(x) y = Abs(a) }"),
    "a shape as output": parse("g (float[n,2] x) => (int64[2] y, int64[2] z) { y = Shape(x) z = Shape(x) }"),
    "an empty tensor": parse(
        "g (float[0,4] x, float[2,4] z) => (float[2,4] y) { a = Neg(x) b = Abs(a) y = Concat<axis=0>(b, z) }"
    ),
    "an empty weight": parse(
        "g (float[2] x) => (float[2] y) <float[0] w = {}> { m = Neg(w) y = Concat<axis=0>(x, m) }"
    ),
    "weights that are inputs": with_weights_as_inputs(17, 8),
    "sparse weights": with_sparse_weights(),
    "slashes and spaces": renamed("/in put:0", "../a", "b\\c", "/out/put 1:0"),
    "accents and quotes": renamed("entrée", 'a"*/', "%s\n", "出力"),
    "names of our own": renamed("names", "fusewatch_0", "fusewatch_1", "arr_0"),
    "names like items": renamed("x[0]", "a", "b", "y[0]"),
    "If": parse(
        """g (float[4] x, bool c) => (float[4] y) <float two = {2}> {
          a = Neg(x) b = Abs(a)
          y = If(c) <then_branch = t () => (float[4] p) { p = Mul(a, two) },
                     else_branch = e () => (float[4] q) { r = Add(b, x) q = Exp(r) }>
        }"""
    ),
    "If on a constant": parse(
        """g (float[n] x) => (float[n] y) <bool c = {1}> {
          y = If(c) <then_branch = t () => (float[n] p) <float k = {2}> { p = Mul(x, k) },
                     else_branch = e () => (float[n] q) { q = Exp(x) }>
        }"""
    ),
    "Loop": parse(
        """g (float[4] x) => (float[4] y, float[?,4] all) <int64 turns = {3}, bool go = {1}> {
          a = Neg(x) b = Abs(a)
          y, all = Loop(turns, go, b) <
            body = l (int64 i, bool c, float[4] s) => (bool d, float[4] t, float[4] u) {
              d = Identity(c) t = Add(s, a) u = Neg(t)
            }>
        }"""
    ),
    "Loop on a condition": parse(
        """g (float[4] x, bool go) => (float[4] y) <int64 last = {2}> {
          y = Loop("", go, x) <body = l (int64 i, bool c, float[4] s) => (bool d, float[4] t) {
            d = Less(i, last) t = Add(s, x)
          }>
        }"""
    ),
    "Scan": parse(
        """g (float[2] first, float[steps,2] x) => (float[2] y, float[steps,2] all) {
          a = Neg(first) b = Abs(a)
          y, all = Scan<num_scan_inputs = 1, body = s (sum, row) => (float[2] t, float[2] u) {
            t = Add(sum, row) u = Mul(t, b)
          }>(a, x)
        }"""
    ),
    "functions": parse(
        f"""{FUNCTIONS} g (float[n,4] x) => (float[n,4] y) {{ a = ours.Outer<slope = 0.5>(x) y = Abs(a) }}
        {FUNCTION} Outer <slope> (p) => (q) {{ r = ours.Inner(p) q = LeakyRelu<alpha: float = @slope>(r) }}
        {FUNCTION} Inner (p) => (q) {{ k = Constant<value = float {{2}}>() m = Neg(k) q = Mul(p, m) }}"""
    ),
    "token ids in a function": parse(
        f"""{FUNCTIONS} g (int64[1,64] ids) => (float[1,64] y) <float[3] table = {{1, 2, 3}}> {{
          y = ours.Embed(table, ids)
        }}
        {FUNCTION} Embed (rows, at) => (q) {{ q = Gather(rows, at) }}"""
    ),
    "opset 1": at_opset(1, 3, "g (float[2,4] x) => (float[4,2] y) { a = Transpose(x) y = Softmax(a) }"),
    "opset 4": at_opset(
        4, 3, "g (float[2,4] x) => (float[8] y) { a = Reshape<shape = [8]>(x) y = Softsign(a) }"
    ),
    "opset 6": at_opset(
        6,
        3,
        "g (float[2,4] x) => (float[2,4] y) { a = Neg(x) b = Clip<min = -0.5, max = 0.5>(a) y = Abs(b) }",
    ),
    "opset 7": with_weights_as_inputs(7, 3),
    "opset 9": at_opset(
        9,
        4,
        """g (float[n,4] x) => (float[n,2] y) {
          a = Slice<starts = [0], ends = [2], axes = [1]>(x) b = Unsqueeze<axes = [0]>(a)
          c = Clip<min = -0.5, max = 0.5>(b) d = Neg(c) y = Squeeze<axes = [0]>(d)
        }""",
    ),
    "IR 3 with a Loop": at_opset(
        8,
        3,
        """g (float[4] x, int64 turns = {3}, bool go = {1}) => (float[4] y) {
          y = Loop(turns, go, x) <body = l (int64 i, bool c, float[4] s) => (bool d, float[4] t) {
            d = Identity(c) k = Constant<value = float {2}>() m = Neg(k) t = Mul(s, m)
          }>
        }""",
    ),
    "opset 28": at_opset(28, 13, CHAIN),
    "a shape that follows the data": parse(
        "g (float[64] x) => (int64[1,?] y) { a = Neg(x) b = Relu(a) y = NonZero(b) }"
    ),
    "seeded noise": parse(
        "g (float[64] x) => (float[64] y) { n = RandomNormalLike<seed = 1.0>(x) a = Add(x, n) y = Abs(a) }"
    ),
    "NaN out": parse("g (float[4] x) => (float[4] y) { b = Neg(x) y = Sqrt(b) }"),
}

"""How the time of the passes grows with the number of nodes, on synthetic graphs.

Usage: python benchmarks/pass_time.py
"""

import time

import onnx

from fusewatch.runner.fusion.inference import read
from fusewatch.runner.fusion.pipeline import run_passes

SIZES = (2_500, 5_000, 10_000, 20_000)
HEAD = """<ir_version: 10, opset_import: ["" : 21]>
g (float[32,64] t0, float[64] v, float[64,64] w) => ({outputs})
<int64[3] split = {{32, 4, 16}}, int64[2] joined = {{32, 64}}, int64[1] axis = {{-1}}>"""
EVERY_BLOCK_AN_OUTPUT = "an output for every two nodes"
# Each block turns the tensor `tP` into `tN`.
BLOCKS = {
    "one elementwise chain": "aN = Mul(tP, v); tN = Tanh(aN)",
    "one value with many users": "aN = Add(tP, t0); tN = Mul(aN, t0)",
    "one layout chain": "aN = Reshape(tP, split); bN = Transpose<perm = [1, 0, 2]>(aN);"
    "cN = Transpose<perm = [1, 0, 2]>(bN); tN = Reshape(cN, joined)",
    "reshapes between elementwise ops": "aN = Reshape(tP, split); bN = Exp(aN); cN = Reshape(bN, joined);"
    "tN = Sub(cN, v)",
    EVERY_BLOCK_AN_OUTPUT: "aN = Mul(tP, v); tN = Tanh(aN)",
    "layers with products and norms": "aN = MatMul(tP, w); bN = Add(aN, v); cN = Reshape(bN, split);"
    "dN = Tanh(cN); eN = Reshape(dN, joined); fN = Add(eN, tP); gN = Mul(fN, fN); hN = ReduceMean(gN, axis);"
    "iN = Sqrt(hN); tN = Div(fN, iN)",
}


def seconds(name: str, nodes: int) -> float:
    block = BLOCKS[name]
    count = nodes // len(block.split(";"))
    template = block.replace(";", "\n").replace("tP", "t{previous}").replace("N", "{number}")
    body = "\n".join(template.format(previous=number, number=number + 1) for number in range(count))
    first = 1 if name == EVERY_BLOCK_AN_OUTPUT else count
    outputs = ", ".join(f"float[32,64] t{number}" for number in range(first, count + 1))
    proto = onnx.parser.parse_model(f"{HEAD.format(outputs=outputs)} {{ {body} }}")
    start = time.process_time()
    run_passes(read(proto), lambda products: ())
    return time.process_time() - start


if __name__ == "__main__":
    print(f"| Seconds | {' | '.join(f'{size:,} nodes' for size in SIZES)} |\n{'|---' * (len(SIZES) + 1)}|")
    for name in BLOCKS:
        print(f"| {name} | {' | '.join(f'{seconds(name, size):.1f}' for size in SIZES)} |", flush=True)

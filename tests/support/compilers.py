"""Synthetic transforms and back ends, as the text of a user's files. They fit `support.models.RELU`."""

# Its device finishes only when it is waited for.
BACKEND = """
import os, sys, time
import numpy as np

class Toy:
    def __init__(self, options, threads):
        self.options, self.threads = options, threads

    def version(self):
        return "toy VERSION"

    def device(self):
        return self.options.get("device")

    def compile(self, model):
        assert "onnxruntime" not in sys.modules
        assert len(os.sched_getaffinity(0)) <= self.threads
        print("compiling for the toy")
        if self.options.get("broken"):
            raise RuntimeError("no kernel for Relu")

    def upload(self, inputs):
        return [inputs["x"]]

    def run(self, inputs):
        self.queued = inputs[0]
        self.buffer = []
        return self.buffer

    def synchronize(self):
        if hasattr(self, "queued"):
            time.sleep(float(os.environ.get("TOY_SECONDS", SECONDS)))
            self.buffer.append(np.maximum(self.queued, self.options.get("floor", 0)))

    def download(self, outputs):
        return {"y": outputs[0]}

    def op_counts(self):
        return {"Max": np.int64(1)}

    def op_times_ms(self):
        return {"Max": np.float32(SECONDS * 1e3)}
"""


def backend(version="1.0", seconds=0.0):
    return (
        BACKEND.replace("VERSION", version)
        .replace("SECONDS)", f"{seconds})")
        .replace("(SECONDS", f"({seconds}")
    )


def transform(op="Relu", diary=None):
    """A function `rewrite` and a script, which put `op` in the place of Relu, and spoil their input."""
    return f"""
import sys
from pathlib import Path

def rewrite(source, target):
    print("rewriting")
    if {diary and str(diary)!r}:
        with open({str(diary)!r}, "a") as diary:
            diary.write("ran\\n")
    Path(target).write_bytes(Path(source).read_bytes().replace(b"Relu", {op.encode()!r}))
    Path(source).write_bytes(b"spoilt")
    return "rewriter 2"

if __name__ == "__main__":
    rewrite(*sys.argv[1:])
"""


def costly_backend(compile="pass", call="work(1)"):
    """`work` burns so many milliseconds of its own thread's time, however busy the machine is."""
    return f"""
import os, subprocess, sys, time
import numpy as np

def work(ms):
    end = time.thread_time() + ms / 1e3
    while time.thread_time() < end:
        pass

class Ours:
    def __init__(self, options, threads):
        self.calls, self.threads, self.kept = 0, threads, []
    def version(self):
        return "ours"
    def compile(self, model):
        {compile}
    def run(self, inputs):
        self.calls += 1
        {call}
        return {{"y": np.maximum(inputs["x"], 0)}}
"""

"""How quickly input past a limit is refused, under a cap on memory: python benchmarks/refusals.py

The inputs are synthetic. Each must end with its status and a message that names its limit.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

MIB = 2**20
CAP_BYTES = 1024 * MIB
HEADER = '<ir_version: 8, opset_import: ["" : 17]>\n'
HISTORY = "case,rate,commit,date\n"
LIST, RUN, IMPORT, COMMENT = "zoo list --config", "run", "import", "comment --pr 1"
# The commands stop before they would use these.
FORGE = {"GITHUB_API_URL": "http://127.0.0.1:1", "GITHUB_REPOSITORY": "a/b", "GITHUB_TOKEN": "none"}


class Excess(NamedTuple):
    what: str
    command: str
    file: str
    text: str
    named: str
    # The file is padded to this size with a hole.
    size: int = 0


def excesses() -> list[Excess]:
    batches = f"[[model]]\nsource = 'seeded:bert'\nbatch = {list(range(1, 20_001))}"
    wide = HEADER + "wide (float[65536,65536] x) => (float[65536,65536] y) { y = Relu(x) }"
    return [
        Excess("A configuration of 4 GiB", LIST, "a.toml", "", "4 MiB", 4096 * MIB),
        Excess("20,000 cases", LIST, "a.toml", batches, "10,000"),
        Excess("A key of 100,000 parts", LIST, "a.toml", "a." * 100_000 + "a = 1", "32"),
        Excess("A model of 4 GiB", RUN, "a.onnx", "", "2 GiB", 4096 * MIB),
        Excess("ONNX text of 4 GiB", RUN, "a.onnxtxt", HEADER, "64 MiB", 4096 * MIB),
        Excess("An input of 16 GiB", RUN, "a.onnxtxt", wide, "8 GiB"),
        Excess("3,000,000 lines", IMPORT, "a.csv", HISTORY + "a,1,b,2024-01-02\n" * 3_000_000, "2,000,000"),
        Excess("A line of 4 GiB", IMPORT, "a.csv", HISTORY + "a" * 2 * MIB, "1,048,576", 4096 * MIB),
        Excess("A result of 4 GiB", IMPORT, "a.json", '{\n"schema": 1,\n', "256 MiB", 4096 * MIB),
        Excess("A posted result of 4 GiB", COMMENT, "a.json", "{", "32 MiB", 4096 * MIB),
        Excess("100,000 levels", COMMENT, "a.json", '{"rows":' + "[" * 100_000 + "]" * 100_000 + "}", "16"),
    ]


def cap_memory() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))


def is_refused(excess: Excess, folder: Path) -> bool:
    (path := folder / excess.file).write_text(excess.text)
    if excess.size:
        os.truncate(path, excess.size)
    command = [Path(sys.executable).with_name("fusewatch"), *excess.command.split(), excess.file]
    started = time.perf_counter()
    done = subprocess.run(
        command, cwd=folder, env=os.environ | FORGE, preexec_fn=cap_memory, capture_output=True, text=True
    )
    seconds, said = time.perf_counter() - started, done.stdout + done.stderr
    # A model costs its own row, which makes the verdict `regressed`.
    refused = done.returncode == (1 if excess.command == RUN else 2) and excess.named in said
    print(
        f"{excess.what:28}{seconds:5.1f} s  {'refused' if refused else f'status {done.returncode}: {said}'}"
    )
    return refused


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        outcomes = [is_refused(excess, Path(folder)) for excess in excesses()]
    sys.exit(0 if all(outcomes) else 1)


if __name__ == "__main__":
    main()

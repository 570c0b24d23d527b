import subprocess
import sys

import pytest

READS_A_MAPPED_FILE = """
import mmap, sys
from fusewatch.runner.worker.meters import loaded_libraries, peak_memory_mb

before = peak_memory_mb(runtime := loaded_libraries())
with open(sys.argv[1], "rb") as file:
    mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
for at in range(0, len(mapped), mmap.PAGESIZE):
    if mapped[at] and sys.argv[2] == "writes":
        mapped[at] = 0
print(peak_memory_mb(loaded_libraries() if "runtime" in file.name[-20:] else runtime) - before)
"""


@pytest.mark.parametrize(
    ("name", "use", "counted_mb"),
    [
        ("libruntime.so.1.32", "reads", 0),
        ("libruntime.so", "writes", 20),
        ("weights.data", "reads", 20),
        ("compiled.so", "reads", 20),
    ],
)
def test_weights_count_and_the_code_of_libraries_does_not(tmp_path, name, use, counted_mb):
    (tmp_path / name).write_bytes(b"\1" * 20_000_000)
    grown = subprocess.check_output([sys.executable, "-c", READS_A_MAPPED_FILE, tmp_path / name, use])
    assert float(grown) == pytest.approx(counted_mb, abs=4)


def test_a_worker_does_not_load_openssl():
    script = "import sys, fusewatch.runner.worker.commands; print('_hashlib' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"

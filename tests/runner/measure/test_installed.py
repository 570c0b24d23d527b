"""Which code both sides of a benchmark are seen to share."""

import os
import subprocess
import sys
import time

import pytest

from fusewatch.runner.history.installed import changed_code
from fusewatch.runner.measure import installed
from fusewatch.runner.timing.self_timed import Command
from support.runs import make_row

pytestmark = pytest.mark.integration


@pytest.fixture
def night(tmp_path):
    def look(line):
        sides = [tmp_path / side for side in ("old", "new")]
        for side in sides:
            side.mkdir(exist_ok=True)
        commands = [Command(line, side, "fused", {}, [min(os.sched_getaffinity(0))], 60) for side in sides]
        return make_row(installed=installed.installed_code(commands, tmp_path / "turn", time.time() - 0.01))

    return look


def write(file, text):
    file.parent.mkdir(exist_ok=True)
    file.write_text(text)
    os.utime(file, (0, 0))


def test_a_sides_own_files_its_products_and_its_data_are_left_out(night, tmp_path):
    for side in ("old", "new"):
        write(tmp_path / f"{side}-output" / "own.sh", "sleep 0.2; true")
        (tmp_path / side).mkdir()
        (tmp_path / side / "built").symlink_to(tmp_path / f"{side}-output")
    write(
        tmp_path / "shared.sh",
        "bash built/own.sh; echo 'sleep 0.2; true' > ../made.sh; bash ../made.sh; true",
    )
    write(tmp_path / "password.txt", "hunter2")
    stems = night("bash ../shared.sh ../password.txt").installed.keys()
    assert stems & {"shared", "own", "made", "password"} == {"shared"}


def test_a_library_past_the_limit_or_of_another_name_shows_all_the_same(night, tmp_path, monkeypatch):
    monkeypatch.setattr(installed, "MOST_FILES", 1)
    nights = []
    for name in ("libopenblas.so", "libopenblas.so", "libmkl.so"):
        subprocess.run(["cc", "-shared", "-xc", os.devnull, "-o", tmp_path / name], check=True)
        os.utime(tmp_path / name, (0, 0))
        loading = (
            f"import ctypes, time; ctypes.CDLL('{tmp_path / name}')\nwhile time.process_time() < 0.4: pass"
        )
        nights.append(night(f'{sys.executable} -S -c "{loading}"'))
    assert (changed_code(*nights[:2]), changed_code(*nights[1:])) == ([], ["shared libraries"])

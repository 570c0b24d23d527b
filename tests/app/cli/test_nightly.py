"""Nights of a small repository. Its effects are far beyond its threshold, which is far beyond any noise."""

import io
import os
import signal
import subprocess

import numpy as np
import pytest

from fusewatch.db import Database
from support.commands import FUSEWATCH, fusewatch, fusewatch_json
from support.models import HEADER, RELU, busy_graph
from support.repositories import commit, git, make_repository

pytestmark = pytest.mark.integration

CONFIG = """
variants = ["fused"]
threshold = 30
budget = 2

[[model]]
source = "net.onnxtxt"
inputs = "inputs.npz"
outputs = "outputs.npz"
"""
X = np.linspace(-1, 1, 64 * 64, dtype="f").reshape(64, 64)


def npz(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def net(products, last_op="Neg"):
    return {"net.onnxtxt": HEADER + busy_graph(products).replace("Neg", last_op)}


@pytest.fixture
def repository(tmp_path):
    files = {"fusewatch.toml": CONFIG, "inputs.npz": npz(t0=X), "outputs.npz": npz(y=-X)}
    return make_repository(tmp_path / "repository", files | net(20))


def test_a_night_prints_its_table_on_a_terminal(repository):
    command = ["script", "--quiet", "--return", "--command", f"{FUSEWATCH} nightly", "/dev/null"]
    variables = os.environ | {"TERM": "xterm"}
    done = subprocess.run(command, cwd=repository, env=variables, capture_output=True, text=True)
    assert done.returncode == 0 and "Verdict" in done.stdout, done.stdout


def alerts(repository):
    return fusewatch_json("alerts", "list", cwd=repository)["alerts"]


def test_twenty_nights_give_exactly_their_alerts_and_then_their_recovery(repository):
    changes = {6: net(80), 11: net(80, "Abs"), 16: net(20)}
    commits = {}
    for night in range(1, 21):
        commits[night] = commit(repository, changes.get(night, {}), f"Night {night}")
        fusewatch("nightly", cwd=repository, status=1 if night in (6, 11) else 0)
        if night in (15, 20):
            state = "open" if night == 15 else "recovered"
            found = {
                (a["kind"], a["case"], a["last_good"], a["commit"], a["state"]) for a in alerts(repository)
            }
            assert found == {
                ("rate", "net", commits[5], commits[6], state),
                ("tolerance", "net", commits[10], commits[11], state),
            }
            assert len(alerts(repository)) == 2


def test_a_moved_yardstick_keeps_the_series_continuous(repository):
    fusewatch("nightly", cwd=repository)
    # A gain, which the new yardstick takes in: the ratio falls back to 1, and that is no regression.
    commit(repository, net(4))
    for _ in range(2):
        fusewatch("nightly", cwd=repository)
    git(repository, "tag", "v2")
    moved = fusewatch_json("nightly", "--yardstick", "git:v2", cwd=repository)
    assert "The yardstick moved" in moved["notes"][0]
    assert moved["rows"][0]["speed"] in ("same", "unsure")
    slow = commit(repository, net(20))
    fusewatch("nightly", "--yardstick", "git:v2", cwd=repository, status=1)
    assert [(alert["kind"], alert["commit"]) for alert in alerts(repository)] == [("rate", slow)]
    with Database(repository / ".fusewatch/results.db") as database:
        assert len(database.latest_of_kind("yardstick")) == 1


def test_a_build_that_cannot_be_rebuilt_keeps_absolute_rates_and_says_so(repository):
    (repository / "net.onnxtxt").write_text(HEADER + busy_graph(3))
    run = fusewatch_json("nightly", cwd=repository)
    (row,) = run["rows"]
    assert (run["yardstick"], row["speed"], row["accuracy"], row["rate_old"]) == (
        None,
        "skipped",
        "passed",
        None,
    )
    assert row["rate_new"] > 0
    assert "absolute rates" in run["notes"][0]


def test_a_yardstick_that_does_not_install_costs_the_ratios_and_not_the_night(repository):
    broken = commit(repository, {"fusewatch.toml": f'{CONFIG}[build]\nsetup = "echo no compiler; false"'})
    commit(repository, {"fusewatch.toml": CONFIG})
    done = fusewatch("nightly", "--yardstick", f"git:{broken}", cwd=repository, status=3)
    assert "without its yardstick" in done.stderr and "no compiler" in done.stderr
    run = fusewatch_json("report", cwd=repository)
    assert run["complete"] and run["rows"][0]["rate_new"] > 0 and "absolute rates" in run["notes"][0]


def test_the_automatic_yardstick_keeps_a_transforms_file_and_gets_its_onnx(tmp_path):
    model = tmp_path / "outside.onnxtxt"
    model.write_text(HEADER + RELU)
    config = (
        f'variants = ["ours"]\nbudget = 1\nvariant.ours.transform = "opt.py:run"\nmodel.source = "{model}"'
    )
    code = (
        "import onnx\ndef run(source, target):\n    onnx.save(onnx.load(source), target)\n    return 'opt 1'"
    )
    repository = make_repository(tmp_path / "repository", {"fusewatch.toml": config, "opt.py": code})
    fusewatch("nightly", cwd=repository)
    commit(repository, {"opt.py": code.replace("opt 1", "opt 2")})
    (row,) = fusewatch_json("nightly", cwd=repository)["rows"]
    assert row["rate_old"] > 0
    assert any("old side" in note and "opt 1" in note for note in row["notes"]), row["notes"]


def test_an_interrupted_night_resumes(repository):
    # A row that noise leaves unsure is stored last, so no noise may leave the first one unsure.
    config = CONFIG.replace("threshold = 30", 'threshold = 90\ngate = ["rate"]')
    commit(
        repository, {"fusewatch.toml": f'{config}[[model]]\nsource = "b.onnxtxt"', "b.onnxtxt": HEADER + RELU}
    )
    with subprocess.Popen([FUSEWATCH, "nightly"], cwd=repository, stderr=subprocess.PIPE, text=True) as night:
        next(line for line in night.stderr if line.startswith("2/2"))
        night.send_signal(signal.SIGKILL)
    stopped = fusewatch_json("report", cwd=repository)
    resumed = fusewatch_json("nightly", cwd=repository)
    assert (stopped["state"], len(stopped["rows"])) == ("interrupted", 1)
    assert (resumed["run"], resumed["complete"], len(resumed["rows"])) == (stopped["run"], True, 2)
    assert resumed["rows"][0] == stopped["rows"][0]
    # The case that a filter leaves out has not stopped reporting.
    assert fusewatch_json("nightly", "-k", "net", cwd=repository)["yardstick"] == resumed["yardstick"]
    assert alerts(repository) == []

import json
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from fusewatch.db.errors import InputError, JobError
from fusewatch.runner.builds.environments import own_runtime_version
from fusewatch.runner.builds.resolve import check_build_name, open_build
from fusewatch.runner.builds.steps import run_step
from fusewatch.runner.cache import list_cached, prune
from fusewatch.runner.config.schema import BuildSettings, Config
from support.repositories import commit, make_repository

pytestmark = pytest.mark.integration

OPEN_HEAD = """
import signal
from fusewatch.runner.builds.resolve import open_build
from fusewatch.runner.config.schema import Config
signal.signal(signal.SIGINT, signal.default_int_handler)
with open_build("git:HEAD", Config()):
    pass
"""


@pytest.fixture
def repository():
    return make_repository(Path.cwd(), {"a.txt": "first"})


def opened(name="git:HEAD", **settings):
    with open_build(name, Config(build=BuildSettings(**settings))) as build:
        return build


def toml(setup):
    return f"[build]\nsetup = {json.dumps(setup)}\n"


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def has_ended(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def test_without_a_set_up_command_it_is_the_current_interpreter(repository):
    head = commit(repository, {"a.txt": "second"})
    build = opened("git:main")
    assert (build.name, build.python, build.commit) == ("git:main", Path(sys.executable), head)
    assert (build.checkout / "a.txt").read_text() == "second"
    assert build.checkout == build.checkout.resolve()


def test_pip_uv_and_python_all_act_on_the_fresh_environment(repository, wheels, evaluate):
    wheels.pip(real=True)
    wheels.runtime("1.17.3")
    tool = wheels.make("tool", "1", {"tool.py": "VALUE = 7"})
    setup = f"""
        pip --isolated install --no-index --disable-pip-version-check {tool}
        uv pip install onnxruntime==1.17.3
        python -c 'import sys, tool; print(sys.prefix, end="")' > prefix.txt
    """
    build = opened(setup=setup)
    assert Path((build.checkout / "prefix.txt").read_text()) == build.python.parents[1]
    assert (build.runtime, evaluate(build, "numpy.__version__")) == ("onnxruntime 1.17.3", "1.26.4")
    assert not (repository / "prefix.txt").exists()


def test_it_is_cached_by_commit_and_set_up(repository, wheels):
    first = opened(setup="true")
    assert first.runtime == f"onnxruntime {own_runtime_version()}"
    assert opened("git:main", setup="true", timeout=99).python == first.python
    assert opened(setup="true; true").python != first.python
    commit(repository, {})
    assert opened(setup="true").python != first.python


def test_a_commits_own_set_up_comes_first(repository, wheels, monkeypatch):
    commit(repository, {"bench/fusewatch.toml": "threshold = 5"})
    commit(repository, {"bench/fusewatch.toml": "\ufefffrom_the_future = 1\n" + toml("touch own")})
    monkeypatch.chdir("bench")
    assert (opened("git:HEAD", setup="touch ours").checkout / "own").exists()
    assert (opened("git:HEAD~1", setup="touch ours").checkout / "ours").exists()


@pytest.mark.parametrize(("text", "cause"), [("[build]\nsetup=3", "setup"), ("[build]\nsetpu=''", "setpu")])
def test_a_commits_broken_settings_are_named(repository, text, cause):
    head = commit(repository, {"fusewatch.toml": text})
    with pytest.raises(InputError, match=f"fusewatch.toml of {head[:12]}.*{cause}"):
        check_build_name("git:HEAD")


def test_the_set_up_gets_index_settings_but_no_other_secret(repository, wheels, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "hunter2")
    monkeypatch.setenv("FUSEWATCH_DB", "hunter2")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "https://me:swordfish@example.invalid/simple")
    seen = (opened(setup="env > seen.txt").checkout / "seen.txt").read_text()
    assert "hunter2" not in seen and "swordfish" in seen


def test_a_failed_line_ends_the_set_up_and_shows_the_end_of_the_log(repository, wheels, monkeypatch):
    monkeypatch.setenv("UV_INDEX_OURS_PASSWORD", "hunter2")
    with pytest.raises(
        JobError, match=r"(?s)set-up command of git:HEAD ended with status 7.*\n9999\n"
    ) as failure:
        opened(setup="seq 9999; echo $UV_INDEX_OURS_PASSWORD\n(exit 7) | cat\ntrue")
    assert "hunter2" not in str(failure.value) and len(str(failure.value)) < 1000
    assert list_cached() == []


@pytest.mark.parametrize(("ending", "left"), [(signal.SIGINT, []), (signal.SIGKILL, ["unfinished"])])
def test_the_set_up_ends_with_us_and_is_not_trusted_afterwards(repository, wheels, tmp_path, ending, left):
    pid = tmp_path / "pid"
    setup = f"if [ ! -e {pid} ]; then sleep 600 & echo $! > {pid}; wait; fi; touch finished"
    commit(repository, {"fusewatch.toml": toml(setup)})
    with subprocess.Popen([sys.executable, "-c", OPEN_HEAD], stderr=subprocess.DEVNULL) as run:
        started = eventually(lambda: pid.exists() and pid.read_text())
        run.send_signal(ending)
    assert eventually(lambda: has_ended(int(started)))
    assert [cached.kind for cached in list_cached()] == left
    assert (opened().checkout / "finished").exists()
    assert [cached.kind for cached in prune(None)[0]] == ["git"]


def test_a_step_ends_with_us_even_if_ctrl_c_comes_as_it_starts(monkeypatch):
    started, start = [], subprocess.Popen

    def interrupted(*arguments, **how):
        started.append(start(*arguments, **how))
        raise KeyboardInterrupt

    monkeypatch.setattr(subprocess, "Popen", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run_step("Sleeping", ["sleep", "60"], {}, timeout=60)
    assert started[0].wait(30) == -signal.SIGKILL

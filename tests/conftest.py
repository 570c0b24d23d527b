import os
import signal

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
USERS_SETTINGS = [
    "FUSEWATCH_DB",
    "FUSEWATCH_WEBHOOK",
    "FUSEWATCH_TOKEN",
    "FUSEWATCH_PIPELINE",
    "FUSEWATCH_DASHBOARD_URL",
    "FUSEWATCH_GITLAB_TOKEN",
    "FUSEWATCH_SUMMARY",
    "BUILDKITE_BUILD_ID",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
]


@pytest.fixture(scope="session", autouse=True)
def _own_cache_and_locks(tmp_path_factory):
    """Tests neither touch the user's cache and database nor wait for the user's runs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FUSEWATCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("FUSEWATCH_LOCK_DIR", str(tmp_path_factory.mktemp("locks")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        for name in list(os.environ):
            if name.startswith(("GITHUB_", "GITLAB_", "CI_")) or name in USERS_SETTINGS:
                patch.delenv(name)
        yield


@pytest.fixture(scope="session", autouse=True)
def _ctrl_c_works():
    """A shell starts a job in the background with Ctrl-C ignored, which our commands would inherit."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _own_package_cache(request, tmp_path_factory, monkeypatch):
    """Only the tests that download packages share the user's."""
    if not request.node.get_closest_marker("integration"):
        monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "uv"))


@pytest.fixture(scope="session")
def preparer(_own_cache_and_locks):
    from fusewatch.runner.prepare.client import Preparer

    with Preparer() as shared:
        yield shared


@pytest.fixture
def short_rounds(monkeypatch):
    """For tests in this process whose effects are too large to miss."""
    monkeypatch.setattr("fusewatch.runner.timing.rounds.ROUND_S", 0.02)
    monkeypatch.setattr("fusewatch.runner.timing.rounds.WANTED_PAIRS", 4)
    monkeypatch.setattr("fusewatch.runner.timing.settling.LONG_ROUND_S", 0.02)
    monkeypatch.setattr("fusewatch.runner.timing.settling.LONG_ROUND_CALLS", ())
    monkeypatch.setattr("fusewatch.runner.timing.settling.ENDURANCE_CALLS", ())


@pytest.fixture
def our_products(monkeypatch):
    """Our kernel takes every product in this process, whatever the CPU that runs the tests would choose."""
    monkeypatch.setattr("fusewatch.runner.fusion.choice.MeasuredChoice.__call__", lambda *_: ())

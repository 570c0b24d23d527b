import os
import threading
import time

import pytest

from fusewatch.db.errors import JobError
from fusewatch.runner.processes import machine
from fusewatch.runner.processes.machine import machine_to_ourselves


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("FUSEWATCH_LOCK_DIR", str(tmp_path / "locks"))
    return tmp_path / "locks"


@pytest.mark.parametrize(
    ("held", "cores", "devices", "waits_for"),
    [
        ("0", [1, 2], [], "core-1"),
        ("0", [2], ["0"], "device-0"),
        ("0", [2], ["1"], None),
        ("0", [2], ["GPU-8932f937"], "devices"),
        ("GPU-8932f937", [2], ["0"], "devices"),
        ("GPU-8932f937", [2], ["MIG-GPU-8932f937/1/0"], "devices"),
        ("GPU-8932f937", [2], [], None),
    ],
)
def test_a_run_waits_only_for_a_core_or_device_that_it_shares(
    monkeypatch, caplog, held, cores, devices, waits_for
):
    entered = threading.Event()

    def second_run():
        with machine_to_ourselves(devices):
            entered.set()

    monkeypatch.setattr(machine, "allowed_cores", iter([[0, 1], cores]).__next__)
    with machine_to_ourselves([held]):
        thread = threading.Thread(target=second_run)
        thread.start()
        while thread.is_alive() and not caplog.messages:
            time.sleep(0.01)
        assert entered.wait(0.1) == (waits_for is None)
    thread.join()
    assert entered.is_set()
    assert caplog.messages == [f"Another Fusewatch run is timing on {waits_for}: waiting for it."] * bool(
        waits_for
    )


def test_other_users_may_open_our_lock_files(folder):
    umask = os.umask(0o077)
    try:
        with machine_to_ourselves():
            assert {file.stat().st_mode & 0o777 for file in folder.iterdir()} == {0o644}
    finally:
        os.umask(umask)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_we_may_lock_other_users_files_in_a_folder_like_tmp(folder):
    with machine_to_ourselves():
        folder.chmod(0o1777)
    for file in folder.iterdir():
        os.chown(file, 4321, 4321)
    with machine_to_ourselves():
        assert {file.stat().st_uid for file in folder.iterdir()} == {4321}


def test_a_folder_that_cannot_hold_locks_names_the_remedy(folder):
    folder.touch()
    with pytest.raises(JobError, match="FUSEWATCH_LOCK_DIR"), machine_to_ourselves():
        pass

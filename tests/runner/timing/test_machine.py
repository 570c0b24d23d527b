"""The drivers' tools are synthetic stand-ins."""

import pytest

from fusewatch.runner.processes.machine import describe_gpu

AGENT = "Agent\n  Name: x\n  Marketing Name:   {}  \n  Vendor Name: AMD\n  Device Type:   {}  \n"
AGENTS = AGENT.format("Some CPU", "CPU") + AGENT.format("First", "GPU") + AGENT.format("Second", "GPU")


@pytest.mark.parametrize(
    ("provider", "number", "name"),
    [
        ("CUDA", "1", "Second"),
        ("CUDA", "2", "CUDA 2"),
        ("MIGraphX", "1", "Second"),
        ("MIGraphX", "2", "MIGraphX 2"),
        ("Other", "0", "Other 0"),
    ],
)
def test_a_gpu_is_named_by_its_driver(tmp_path, monkeypatch, provider, number, name):
    scripts = {"nvidia-smi": '[ "$1" = --id=1 ] && echo Second', "rocminfo": f"echo '{AGENTS}'"}
    for tool, script in scripts.items():
        (tmp_path / tool).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / tool).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert describe_gpu(f"{provider}ExecutionProvider", number) == name

"""The little that runs inside a Dask worker. None of it may block the worker's event loop."""

import asyncio
import hashlib
import os
import socket
import sys
from base64 import b64encode
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.config

from fusewatch.db import document
from fusewatch.db.document import Machine
from fusewatch.runner.builds.git import find_commit
from fusewatch.runner.processes.child import Child, ChildError
from fusewatch.runner.processes.machine import describe_machine

ANSWER_WITHIN_S = 60
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")

_agents: dict[str, Child] = {}


@dataclass(frozen=True)
class Description:
    machine: Machine
    # The same for all containers on a host, whatever names they have.
    host_id: str
    missing_commits: list[str]


def code_digest() -> str:
    """Tells apart two installs that carry the same version number."""
    folders = (Path(__file__).parents[1], Path(document.__file__).parent)
    files = [file for folder in folders for file in sorted(folder.rglob("*")) if file.suffix in (".py", ".h")]
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()


async def describe(commits: list[str]) -> Description:
    missing = [commit for commit in commits if not await asyncio.to_thread(find_commit, commit)]
    host_id = _BOOT_ID.read_text().strip() if _BOOT_ID.exists() else socket.gethostname()
    return Description(describe_machine(), host_id, missing)


def start_agent(name: str) -> None:
    for abandoned in [other for other, agent in _agents.items() if not agent.alive]:
        stop_agent(abandoned)
    # Dask's nanny tunes the allocator and the thread pools for its own tasks, which would change the rates.
    tuned = dask.config.get("distributed.nanny.pre-spawn-environ")
    environment = {key: value for key, value in os.environ.items() if value != str(tuned.get(key))}
    command = [sys.executable, "-P", "-m", "fusewatch.runner.cluster"]
    _agents[name] = Child(command, environment, ANSWER_WITHIN_S)


async def next_event(name: str, message: dict[str, bytes]) -> Any:
    encoded = {key: b64encode(value).decode() for key, value in message.items()}
    try:
        return await asyncio.to_thread(_agents[name].call, "next_event", **encoded)
    except ChildError as error:
        return "ended", str(error)
    except (KeyError, ValueError, OSError):  # It was stopped, before this call or during it.
        return "ended", "was stopped"


def stop_agent(name: str) -> None:
    if agent := _agents.pop(name, None):
        agent.close()

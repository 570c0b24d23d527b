"""The child's end of the conversation: one line of JSON in, one line out, on a socket of its own."""

from __future__ import annotations

import contextlib
import faulthandler
import importlib
import json
import logging
import os
import signal
import socket
import sys
import traceback
from pathlib import Path

# Set for a worker that is going to use ONNX Runtime, which it then imports while the parent is busy.
PRELOAD_VARIABLE = "FUSEWATCH_PRELOAD"


class _Warnings(logging.Handler):
    """Keeps Fusewatch's own for the parent to show, since nobody reads the log of a child that does well."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.texts: list[str] = []
        logging.getLogger("fusewatch").addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        self.texts.append(record.getMessage())


def serve(module: str, commands_class: str) -> None:
    """Answers calls to the class's methods until the parent hangs up."""
    channel = int(sys.argv[1])
    os.set_inheritable(channel, False)
    _volunteer_for_oom_killer()
    faulthandler.enable()
    # The parent sends this when a call times out, so that the log says where it hung.
    faulthandler.register(signal.SIGTERM, chain=True)
    commands = getattr(importlib.import_module(module), commands_class)()
    # The class may have something to do around each of its commands.
    around = getattr(commands, "around", lambda name, arguments: contextlib.nullcontext())
    warnings = _Warnings()
    with socket.socket(fileno=channel) as connection, connection.makefile("rb") as requests:
        for line in requests:
            name, arguments = json.loads(line)
            try:
                with around(name, arguments):
                    reply = {"value": getattr(commands, name)(**arguments)}
            except Exception as error:
                _log(error)
                reply = {"error": str(error).strip() or type(error).__name__, "type": type(error).__name__}
            if warnings.texts:
                reply["warnings"], warnings.texts = warnings.texts, []
            connection.sendall(json.dumps(reply).encode() + b"\n")


def _log(error: Exception) -> None:
    # A refusal that wraps no library's error says all in its message. A build cannot import its class.
    if error.__cause__ or type(error).__module__ != "fusewatch.db.errors":
        # The log's disk may be full.
        with contextlib.suppress(OSError):
            traceback.print_exc()


def _volunteer_for_oom_killer() -> None:
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


class CannotStartError(Exception):
    """The side is not what its build and variant say, whatever the model. The parent knows it by its name."""

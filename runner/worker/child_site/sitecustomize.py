"""Tells which files a Python process uses. It imports nothing of ours: a worker's children load it too."""
# Every child would wait for pathlib.
# ruff: noqa: PTH100, PTH109, PTH118, PTH120, PTH123

from __future__ import annotations

import atexit
import contextlib
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

# The file to which children append what they use.
LOG_VARIABLE = "FUSEWATCH_FILE_LOG"
# How a file was used: imported or loaded, started, or read.
CODE, PROGRAM, DATA = "c", "p", "d"


def listen(note: Callable[[str, str], object]) -> None:
    """Calls `note`, from now on, with the use and absolute path of what is imported, started or read."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS:
            # An exception here would fail the call that is being watched.
            with contextlib.suppress(Exception):
                for use, path in _EVENTS[event](*arguments):
                    note(use, os.path.join(os.getcwd(), os.fsdecode(path)))

    sys.addaudithook(hook)


def loaded_files() -> Iterator[tuple[str, str]]:
    """Yields the modules and the mapped files of this process, which are known without listening."""
    for module in list(sys.modules.values()):
        # Asking a lazy module in the usual way would load it.
        with contextlib.suppress(AttributeError, KeyError, TypeError):
            yield CODE, os.path.abspath(object.__getattribute__(module, "__dict__")["__file__"])
    with contextlib.suppress(OSError), open("/proc/self/maps", "rb") as mappings:
        for line in mappings:
            fields = line.rstrip(b"\n").split(None, 5)
            if fields[-1].startswith(b"/"):
                yield CODE if b"x" in fields[1] else DATA, os.fsdecode(fields[-1])


def _opened(path: Any, mode: Any, flags: int) -> Iterator[tuple[str, Any]]:
    if not isinstance(path, int) and not flags & (os.O_WRONLY | os.O_TRUNC):
        yield DATA, path


def _executed(code: Any) -> Iterator[tuple[str, Any]]:
    yield CODE, code.co_filename


def _started(program: Any, words: Any, folder: Any, variables: Any) -> Iterator[tuple[str, Any]]:
    """Yields the program, and whatever in its arguments may be a file. One may be a shell's whole line."""
    folder = os.fsdecode(folder or "")
    texts = [os.fsdecode(word) for word in (program, *words) if word]
    for name in {texts[0], *(text.split()[0] for text in texts[1:] if " " in text.strip())}:
        places = [""] if os.sep in name else os.get_exec_path(variables)
        paths = (os.path.join(folder, place, name) for place in places)
        if found := next(filter(os.path.isfile, paths), None):
            yield PROGRAM, found
    for text in texts[1:]:
        for part in {text, *text.replace("=", " ").split()}:
            yield DATA, os.path.join(folder, part.strip("'\""))


_EVENTS: dict[str, Callable[..., Iterator[tuple[str, Any]]]] = {
    "open": _opened,
    "exec": _executed,
    "subprocess.Popen": _started,
    "os.exec": lambda program, words, variables: _started(program, words, None, variables),
    "os.posix_spawn": lambda program, words, variables: _started(program, words, None, variables),
    "os.system": lambda line: _started("sh", [line], None, None),
}


def _report_to_worker() -> None:
    log, told = os.open(os.environ[LOG_VARIABLE], os.O_WRONLY | os.O_APPEND), set()
    identity = os.fstat(log)

    def note(use: str, path: str) -> None:
        # A daemon closes all its descriptors, and the number may then be that of another file.
        if (use, path) not in told and os.path.samestat(os.fstat(log), identity):
            told.add((use, path))
            os.write(log, os.fsencode(use + path) + b"\0")

    def note_loaded() -> None:
        with contextlib.suppress(OSError):
            for use, path in loaded_files():
                note(use, path)

    listen(note)
    atexit.register(note_loaded)


def _give_way() -> None:
    """Imports the environment's own sitecustomize, if this one hides it."""
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        sys.modules[__name__] = ours


if __name__ == "sitecustomize":
    with contextlib.suppress(KeyError, OSError, AttributeError):
        _report_to_worker()
    _give_way()

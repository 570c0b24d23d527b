"""The entry point: how each way of ending, Ctrl-C and SIGTERM included, becomes an exit status.

It imports little, so that a signal that comes early is handled like any other.
"""

import signal
import sys
import threading
import traceback
from types import FrameType

from fusewatch.app.cli.messages import say, show_log_messages
from fusewatch.app.streams import buffer_output, write_output
from fusewatch.db.errors import InputError, JobError

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_AGAIN_AFTER_S = 0.05

INTERRUPTED = 130


def main() -> None:
    interruption = _Interruption()
    try:
        interruption.listen()
        show_log_messages()
        buffer_output()
        status, message = _run()
        interruption.ignore()
    except KeyboardInterrupt:
        interruption.ignore()
        status, message = INTERRUPTED, None
    try:
        write_output()
    except OSError as error:
        status, message = 3, f"Error: {error}"
    if interruption.signal and status:
        status, message = INTERRUPTED, f"Stopped by {interruption.signal.name}."
    if message:
        say(message)
    sys.exit(status)


def _run() -> tuple[int | str | None, str | None]:
    """Runs the command. Returns the exit status, and what is left to say."""
    try:
        return _run_command(), None
    except InputError as error:
        return 2, f"Error: {error}"
    except (JobError, OSError) as error:
        return 3, f"Error: {error}"
    except MemoryError:
        return 3, "Error: the machine ran out of memory."
    except Exception:
        return 3, f"{traceback.format_exc()}Error: this is a fault in Fusewatch itself."


def _run_command() -> int | str | None:
    from fusewatch.app.cli.commands import app
    from fusewatch.app.cli.measuring import VerdictError

    try:
        app(prog_name="fusewatch")
    except VerdictError:
        return 1
    except SystemExit as ending:
        if isinstance(ending.__context__, BrokenPipeError):  # The reader of the help has seen enough.
            return 0
        # Typer ends with 1 on an unexpected end of file, which would read as a regression.
        return 3 if ending.code == 1 else ending.code
    return 0


class _Interruption:
    """Raises KeyboardInterrupt and remembers why: an import that it cuts short may raise another error."""

    def __init__(self) -> None:
        self.signal: signal.Signals | None = None

    def listen(self) -> None:
        sys.unraisablehook = self._interrupt_again
        for number in _SIGNALS:
            # A shell starts a job in the background with Ctrl-C ignored.
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._interrupt)

    def ignore(self) -> None:
        """Ignores the signals, once the exit status is settled and only Python's own ending is left."""
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_IGN)

    def _interrupt(self, number: int, _: FrameType | None) -> None:
        self.signal = signal.Signals(number)
        raise KeyboardInterrupt

    def _interrupt_again(self, lost: "sys.UnraisableHookArgs") -> None:
        """Sends the signal again if Python dropped its exception, as it does in a finaliser."""
        if self.signal and isinstance(lost.exc_value, KeyboardInterrupt):
            threading.Timer(
                _AGAIN_AFTER_S, signal.pthread_kill, [threading.main_thread().ident, self.signal]
            ).start()
        else:
            sys.__unraisablehook__(lost)

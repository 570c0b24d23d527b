"""Ctrl-C, and the SIGTERM with which CI systems cancel a job."""

import signal
import sys
import threading
from types import FrameType

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_AGAIN_AFTER_S = 0.05


class Interruption:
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
        """For when the exit status is settled, and only Python's own ending is left."""
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_IGN)

    def _interrupt(self, number: int, _: FrameType | None) -> None:
        self.signal = signal.Signals(number)
        raise KeyboardInterrupt

    def _interrupt_again(self, lost: "sys.UnraisableHookArgs") -> None:
        """Python drops what is raised in a finaliser, and the run would go on."""
        if self.signal and isinstance(lost.exc_value, KeyboardInterrupt):
            threading.Timer(
                _AGAIN_AFTER_S, signal.pthread_kill, [threading.main_thread().ident, self.signal]
            ).start()
        else:
            sys.__unraisablehook__(lost)

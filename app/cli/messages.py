"""Messages on standard error. They quote models and logs, so control characters are shown and not obeyed."""

import logging

from fusewatch.app.streams import write_error
from fusewatch.app.tables.text import log_lines


def say(message: str) -> None:
    write_error("\n".join(log_lines(message)))


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(self.format(record))


def show_log_messages() -> None:
    logger = logging.getLogger("fusewatch")
    logger.setLevel(logging.INFO)
    logger.addHandler(_Handler())
    logger.propagate = False

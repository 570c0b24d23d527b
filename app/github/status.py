"""The commit status that carries a run's verdict."""

import re

from fusewatch.app.github.comment_text import status_description
from fusewatch.app.github.marker import zoo_hash
from fusewatch.app.github.replies import Status
from fusewatch.app.tables.text import one_line
from fusewatch.db.document import Run

MAX_ZOO_CHARS = 100
PLAIN_CONTEXT = "fusewatch"


def commit_status(run: Run, link: str | None) -> Status:
    return Status(
        context=context_of(run.zoo),
        state="failure" if run.verdict == "regressed" else "success",
        description=status_description(run),
        target_url=link,
    )


def is_context_of(context: str, hashed_zoo: str) -> bool:
    ours, _, name = context.partition("/")
    return ours == PLAIN_CONTEXT and (zoo_hash(name) == hashed_zoo or name.endswith(f"-{hashed_zoo}"))


def context_of(zoo: str | None) -> str:
    if not zoo:
        return PLAIN_CONTEXT
    # GitHub refuses a status with characters of four bytes.
    name = re.sub("[\U00010000-\U0010ffff]", "", one_line(zoo))[:MAX_ZOO_CHARS]
    # Two zoos must not share a context because their names were cut.
    return f"fusewatch/{name}" if name == zoo else f"fusewatch/{name}-{zoo_hash(zoo)}"

"""`fusewatch cache`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from fusewatch.app.cli import options
from fusewatch.app.cli.messages import say
from fusewatch.db.errors import InputError

if TYPE_CHECKING:
    from fusewatch.runner.cache.pruning import Entry

app = typer.Typer(
    help="List or remove the builds, models and kernels that are kept for later runs.", no_args_is_help=True
)

DEFAULT_DAYS = 30

OlderThan = Annotated[
    float | None,
    typer.Option(
        "--older-than",
        metavar="DAYS",
        help="Remove what was unused this long.",
        show_default=str(DEFAULT_DAYS),
    ),
]
Everything = Annotated[bool, typer.Option("--all", help="Remove all that is not in use.")]


@app.command("list")
def list_cache(format: options.Format = "table") -> None:
    """List the cached builds, models and kernels, the most recently used first."""
    from fusewatch.app.tables.listing import print_listing
    from fusewatch.runner.cache.pruning import list_cached

    if format in ("table", "markdown"):
        columns = ["name", "kind", "size", "last_used", "in_use"]
        entries = [_for_people(entry) for entry in list_cached()]
    else:
        columns = ["name", "kind", "size_bytes", "last_used", "in_use", "folder"]
        entries = [_for_programs(entry) for entry in list_cached()]
    print_listing("entries", columns, entries, format)


@app.command("prune")
def prune_cache(older_than: OlderThan = None, everything: Everything = False) -> None:
    """Remove what has not been used lately. What is in use stays."""
    from fusewatch.runner.cache.pruning import prune

    if everything and older_than is not None:
        raise InputError("Give --all or --older-than, not both.")
    days = DEFAULT_DAYS if older_than is None else older_than
    if not days >= 0:
        raise InputError(f"--older-than takes a number of days from 0 up, not {days:g}.")
    removed, in_use = prune(None if everything else days)
    for entry in removed:
        say(f"Removed {entry.name or entry.folder}.")
    for entry in in_use:
        say(f"Kept {entry.name or entry.folder}, which is in use.")
    freed_mb = sum(entry.size_bytes for entry in removed) / 1e6
    say(f"Freed {freed_mb:,.1f} MB." if removed else "Nothing to remove.")


def _for_people(entry: "Entry") -> dict[str, object]:
    return asdict(entry) | {
        "size": f"{entry.size_bytes / 1e6:,.1f} MB",
        "last_used": f"{entry.last_used:%Y-%m-%d %H:%M} UTC",
        "in_use": "yes" if entry.in_use else "no",
    }


def _for_programs(entry: "Entry") -> dict[str, object]:
    last_used = entry.last_used.isoformat(timespec="seconds")
    return asdict(entry) | {"last_used": last_used, "folder": str(entry.folder)}

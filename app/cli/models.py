"""The commands about models and what is kept of them: `fuse`, `zoo` and `cache`."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from fusewatch.app.cli import options
from fusewatch.app.cli.measuring import open_executor
from fusewatch.app.cli.messages import say
from fusewatch.app.tables.text import one_line
from fusewatch.db.errors import InputError, JobError

if TYPE_CHECKING:
    from fusewatch.db.document import Run
    from fusewatch.runner.cache import Entry
    from fusewatch.runner.fusion import FusedModel, PassReport

Model = Annotated[
    str, Argument(metavar="MODEL", help="A .onnx or .onnxtxt file, hf:OWNER/REPO/FILE, or a case's name.")
]
Folder = Annotated[Path, Option("-o", "--output", metavar="DIR", help="Where to write.")]
Dims = Annotated[
    list[str] | None, Option("--dim", metavar="NAME=SIZE", help="Pin a symbolic dimension. Repeatable.")
]
Disabled = Annotated[str | None, Option("--disable", metavar="PASS,...", help="Passes to leave out.")]
Unchecked = Annotated[
    bool, Option("--unchecked", help="Write the model even if no inputs could be made to check it on.")
]
Verbose = Annotated[bool, Option("-v", "--verbose", help="List each change and refusal.")]

zoo_app = typer.Typer(help="List or fetch the cases of a zoo.", no_args_is_help=True)

ZooArgument = Annotated[
    str | None,
    Argument(
        metavar="[ZOO]",
        help="quick, standard, patterns, torch, or a TOML file.",
        show_default="./fusewatch.toml, else quick",
    ),
]

cache_app = typer.Typer(
    help="List or remove the builds, models and kernels that are kept for later runs.", no_args_is_help=True
)

DEFAULT_DAYS = 30
MAX_REASONS = 3

OlderThan = Annotated[
    float | None,
    Option(
        "--older-than",
        metavar="DAYS",
        help="Remove what was unused this long.",
        show_default=str(DEFAULT_DAYS),
    ),
]
Everything = Annotated[bool, Option("--all", help="Remove all that is not in use.")]


def fuse(
    model: Model,
    folder: Folder,
    dim: Dims = None,
    disable: Disabled = None,
    unchecked: Unchecked = False,
    verbose: Verbose = False,
    config: options.ConfigFile = None,
) -> None:
    """Apply Fusewatch's own fusions, check and time the result, and write it for plain onnxruntime."""
    from fusewatch.app.tables.terminal import print_text
    from fusewatch.runner.processes.folders import scratch_folder
    from fusewatch.runner.shipping import is_wrong, ship
    from fusewatch.runner.zoo.cases import require_files
    from fusewatch.runner.zoo.selection import Selection

    dims, disabled = dict(map(_pinned, dim or ())), options.split_names(disable) or ()
    selection = Selection([model], config_file=config)
    case = selection.cases()[0]
    require_files([case])
    with scratch_folder() as scratch, open_executor(str(scratch / "trial.db")) as executor:
        fused, trial = ship(case, selection.config(), folder, dims, disabled, executor, unchecked)
    if fused is None and not is_wrong(trial):
        raise InputError(
            "\n".join(
                ["The fused model could not be checked, so nothing was written.", *_describe_trial(trial)]
            )
            + "\nGive the model `inputs`, `ranges` or `dims` in fusewatch.toml, or pass --unchecked."
        )
    if fused is None:
        raise JobError(
            "\n".join(["The fused model is wrong, so nothing was written.", *_describe_trial(trial)])
            + "\n`fusewatch explain MODEL --variants fused,fused-plus` names the pass to --disable."
        )
    print_text(_describe_fused(fused, _describe_trial(trial), verbose))


def _describe_trial(trial: "Run") -> list[str]:
    from fusewatch.app.tables.listing import aligned
    from fusewatch.app.tables.report import build_report
    from fusewatch.app.tables.sentences import setting

    rows = [row for table in build_report(trial).tables for row in table.rows]
    # A size of our own choosing may be one that the model does not take.
    if not (tried := [row for row in rows if not row.comparison.old.failure]):
        return [one_line(f"Not checked, because the model as given {rows[0].comparison.old.failure}")]
    lines = [
        [row.test, row.figures[0], *row.figures[3:], row.compare.word, row.tolerance.word] for row in tried
    ]
    doubts = (
        f"{row.label}: {row.tolerance_sentence}" for row in tried if row.comparison.accuracy != "passed"
    )
    return [
        f"Against the model as given. {setting(trial)[-1]}:",
        aligned([["Case", "Batch", "Gain", "95% interval", "Rate", "Outputs"], *lines]).rstrip(),
        *doubts,
    ]


def _describe_fused(fused: "FusedModel", trial: list[str], verbose: bool) -> str:
    from fusewatch.app.tables.listing import aligned

    before, after = fused.ops_before, fused.ops_after
    counts = [[one_line(op), str(before.get(op, 0)), str(after.get(op, 0))] for op in before | after]
    totals = ["All", str(sum(before.values())), str(sum(after.values()))]
    passes = [line for report in fused.passes for line in _pass_lines(report, verbose)]
    loading = [
        "import onnxruntime",
        "options = onnxruntime.SessionOptions()",
        f"options.register_custom_ops_library({str(fused.library.absolute())!r})",
        f"session = onnxruntime.InferenceSession({str(fused.model.absolute())!r}, options)",
    ]
    table = aligned([["Op", "fused", "fused-plus"], *counts, totals])
    return "\n".join([table, *passes, "", *trial, "", "Load it with:", "", *loading, ""])


def _pass_lines(report: "PassReport", verbose: bool) -> list[str]:
    if verbose:
        details = [*report.changes, *(f"declined {entry}" for entry in report.declined)]
    else:
        details = [f"declined {count}: {reason}" for reason, count in report.reasons.most_common(MAX_REASONS)]
    heading = f"{report.name}: {len(report.changes)} changed, {len(report.declined)} declined"
    return [heading, *(f"  {one_line(detail)}" for detail in details)]


def _pinned(text: str) -> tuple[str, int]:
    if not (found := re.fullmatch(r"\s*(.+?)\s*=\s*(\d{1,12})\s*", text)):
        raise InputError(f"--dim takes NAME=SIZE, such as batch=1, not {text!r}.")
    return found[1], int(found[2])


@zoo_app.command("list")
def list_zoo(
    zoo: ZooArgument = None,
    config: options.ConfigFile = None,
    pattern: options.Pattern = None,
    format: options.Format = "table",
) -> None:
    """List the cases, without downloading any."""
    from fusewatch.app.tables.listing import print_listing
    from fusewatch.runner.prepare.client import list_cases
    from fusewatch.runner.zoo.selection import Selection, apart_from_benchmarks

    models, benchmarks = apart_from_benchmarks(Selection((), zoo, config, pattern).cases())
    columns = ["case", "batch", "precision", "source"]
    commands = [
        dict.fromkeys(columns) | {"case": each.name, "source": str(each.source)} for each in benchmarks
    ]
    print_listing("cases", columns, [*map(asdict, list_cases(models)), *commands], format)


@zoo_app.command()
def fetch(
    zoo: ZooArgument = None, config: options.ConfigFile = None, pattern: options.Pattern = None
) -> None:
    """Download, export and convert the models, so that the zoo then runs offline."""
    from fusewatch.runner.prepare.client import fetch_cases
    from fusewatch.runner.zoo.selection import Selection, apart_from_benchmarks

    fetch_cases(apart_from_benchmarks(Selection((), zoo, config, pattern).cases())[0])


@cache_app.command("list")
def list_cache(format: options.Format = "table") -> None:
    """List the cached builds, models and kernels, the most recently used first."""
    from fusewatch.app.tables.listing import print_listing
    from fusewatch.runner.cache import list_cached

    if format in ("table", "markdown"):
        columns = ["name", "kind", "size", "last_used", "in_use"]
        entries = [_for_people(entry) for entry in list_cached()]
    else:
        columns = ["name", "kind", "size_bytes", "last_used", "in_use", "folder"]
        entries = [_for_programs(entry) for entry in list_cached()]
    print_listing("entries", columns, entries, format)


@cache_app.command("prune")
def prune_cache(older_than: OlderThan = None, everything: Everything = False) -> None:
    """Remove what has not been used lately. What is in use stays."""
    from fusewatch.runner.cache import prune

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

"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

DEFAULT_DB = ".fusewatch/results.db"
_CASES, _TIMING, _OUTPUT = "Cases", "Timing", "Output"


def _checked_upload(address: str | None) -> str | None:
    """Refuses a wrong address or token before anything is measured."""
    if address is not None:
        from fusewatch.app.upload import Server

        Server(address)
    return address


Models = Annotated[
    list[str] | None,
    Argument(
        metavar="[MODEL]...",
        help="A .onnx or .onnxtxt file, hf:OWNER/REPO/FILE[@REVISION], or a case's name. NAME=MODEL renames.",
        show_default=False,
    ),
]
Zoo = Annotated[
    str | None,
    Option("--zoo", metavar="ZOO", help="quick, standard, patterns, or a TOML file.", rich_help_panel=_CASES),
]
ConfigFile = Annotated[
    Path | None,
    Option(
        "--config",
        metavar="FILE",
        help="The configuration.",
        show_default="./fusewatch.toml",
        rich_help_panel=_CASES,
    ),
]
Pattern = Annotated[
    str | None,
    Option(
        "-k",
        metavar="PATTERN",
        help="Only cases whose name holds this text or matches this glob.",
        rich_help_panel=_CASES,
    ),
]
Dims = Annotated[
    list[str] | None,
    Option(
        "--dim",
        metavar="NAME=SIZE[,SIZE...]",
        help="Sizes for a free dimension, each of which makes a case. Repeatable.",
        rich_help_panel=_CASES,
    ),
]
BuildName = Annotated[
    str,
    Option(
        "--build", metavar="BUILD", help="current, NAME==VERSION, pip:SPEC, a wheel, python:PATH or git:REF."
    ),
]
_SIDE = "A build, as for --build, or a model file."
Old = Annotated[str, Option("--old", metavar="SIDE", help=_SIDE)]
New = Annotated[str, Option("--new", metavar="SIDE", help=_SIDE)]
OptionalOld = Annotated[str | None, Option("--old", metavar="SIDE", help=_SIDE)]
OptionalNew = Annotated[str | None, Option("--new", metavar="SIDE", help=_SIDE)]
Variant = Annotated[str, Option("--variant", metavar="V", help="How both sides are compiled.")]
Variants = Annotated[
    str | None,
    Option(
        "--variants",
        metavar="A,B,...",
        help="Each is measured against the first.",
        show_default="unfused,fused",
    ),
]
Threshold = Annotated[
    str | None,
    Option(
        "--threshold",
        metavar="PERCENT",
        help="The smallest diff that matters.",
        show_default="3",
        rich_help_panel=_TIMING,
    ),
]
Budget = Annotated[
    float | None,
    Option(
        "--budget",
        metavar="SECONDS",
        help="The most timing for a row.",
        show_default="30",
        rich_help_panel=_TIMING,
    ),
]
Threads = Annotated[
    str | None,
    Option(
        "--threads",
        metavar="N|all",
        help="Threads, and cores, for each side.",
        show_default="1",
        rich_help_panel=_TIMING,
    ),
]
Shard = Annotated[
    str | None,
    Option(
        "--shard",
        metavar="K/N",
        help="Measure the K-th of N parts, which join into one run.",
        rich_help_panel=_CASES,
    ),
]
Cluster = Annotated[
    str | None,
    Option(
        "--cluster",
        metavar="ADDRESS",
        help="Measure on the workers of this Dask scheduler.",
        rich_help_panel=_TIMING,
    ),
]
Db = Annotated[
    str,
    Option(
        "--db",
        metavar="URL_OR_PATH",
        envvar="FUSEWATCH_DB",
        help="A SQLite file or a PostgreSQL URL.",
        rich_help_panel=_OUTPUT,
    ),
]
Upload = Annotated[
    str | None,
    Option(
        "--upload",
        metavar="URL",
        callback=_checked_upload,
        help="Send the run to this `fusewatch serve`, with the token in FUSEWATCH_TOKEN.",
        rich_help_panel=_OUTPUT,
    ),
]
Format = Annotated[
    Literal["table", "markdown", "json", "csv"],
    Option("--format", case_sensitive=False, rich_help_panel=_OUTPUT),
]
FailOn = Annotated[
    Literal["regressed", "check", "never"],
    Option(
        "--fail-on",
        help="The verdict from which the exit status is 1.",
        case_sensitive=False,
        rich_help_panel=_OUTPUT,
    ),
]


def split_names(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",") if name.strip()]

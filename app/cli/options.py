"""The arguments and options that several commands share."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

DEFAULT_DB = ".fusewatch/results.db"

# Each puts its options in a panel of the help.
_cases_option = partial(Option, rich_help_panel="Cases")
_timing_option = partial(Option, rich_help_panel="Timing")
_output_option = partial(Option, rich_help_panel="Output")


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
    str | None, _cases_option("--zoo", metavar="ZOO", help="quick, standard, patterns, or a TOML file.")
]
ConfigFile = Annotated[
    Path | None,
    _cases_option("--config", metavar="FILE", help="The configuration.", show_default="./fusewatch.toml"),
]
Pattern = Annotated[
    str | None,
    _cases_option(
        "-k", metavar="PATTERN", help="Only cases whose name holds this text or matches this glob."
    ),
]
Dims = Annotated[
    list[str] | None,
    _cases_option(
        "--dim",
        metavar="NAME=SIZE[,SIZE...]",
        help="Sizes for a free dimension, each of which makes a case. Repeatable.",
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
    _timing_option(
        "--threshold", metavar="PERCENT", help="The smallest diff that matters.", show_default="3"
    ),
]
Budget = Annotated[
    float | None,
    _timing_option(
        "--budget",
        metavar="SECONDS",
        help="The timing for a row. Unsure rows share what others leave.",
        show_default="30",
    ),
]
Threads = Annotated[
    str | None,
    _timing_option(
        "--threads",
        metavar="N|all,...",
        help="Threads, and cores, for each side. Each count makes a case.",
        show_default="1",
    ),
]
Metric = Annotated[
    str | None,
    Option(
        "--metric",
        metavar="NAME",
        help="Follow this metric, such as peak_memory or compile_time.",
        show_default="the first that is worse",
    ),
]
Shard = Annotated[
    str | None,
    _cases_option("--shard", metavar="K/N", help="Measure the K-th of N parts, which join into one run."),
]
Cluster = Annotated[
    str | None,
    _timing_option("--cluster", metavar="ADDRESS", help="Measure on the workers of this Dask scheduler."),
]
Db = Annotated[
    str,
    _output_option(
        "--db", metavar="URL_OR_PATH", envvar="FUSEWATCH_DB", help="A SQLite file or a PostgreSQL URL."
    ),
]
Upload = Annotated[
    str | None,
    _output_option(
        "--upload",
        metavar="URL",
        callback=_checked_upload,
        help="Send the run to this `fusewatch serve`, with the token in FUSEWATCH_TOKEN.",
    ),
]
Format = Annotated[
    Literal["table", "markdown", "json", "csv"], _output_option("--format", case_sensitive=False)
]
FailOn = Annotated[
    Literal["regressed", "check", "never"],
    _output_option("--fail-on", help="The verdict from which the exit status is 1.", case_sensitive=False),
]


def split_names(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",") if name.strip()]

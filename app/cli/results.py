"""The commands that show what is stored, and move it in and out."""

from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from fusewatch.app.cli import history, options
from fusewatch.app.cli.alerts import Webhook, tell_of_new_alerts
from fusewatch.app.cli.measuring import upload_run
from fusewatch.db.errors import InputError, JobError


def report(
    run: Annotated[
        str | None, Argument(metavar="[RUN]", help="A run's id, or its start.", show_default="the latest")
    ] = None,
    against: Annotated[
        str | None, Option("--against", metavar="RUN", help="Compare it with this earlier run.")
    ] = None,
    any_machine: Annotated[
        bool, Option("--any-machine", help="Compare runs of different machines or thread counts too.")
    ] = False,
    html: Annotated[
        Path | None, Option("--html", metavar="FILE", help="Also write it as one self-contained page.")
    ] = None,
    db: options.Db = options.DEFAULT_DB,
    upload: options.Upload = None,
    format: options.Format = "table",
) -> None:
    """Print the table of a stored run, or compare two."""
    from fusewatch.app.tables.formats import print_run
    from fusewatch.db import Database

    if upload is not None and against is not None:
        raise InputError("--upload sends a stored run, and what --against makes is none. Leave one out.")
    with Database(db, create=False) as database:
        stored = shown = database.run(run)
        if against is None and stored.kind == "import":
            from fusewatch.runner.history.imported import as_shown

            shown = as_shown(database, stored)
        elif against is not None:
            from fusewatch.runner.history.compare import UnlikeRunsError, compare_runs

            try:
                shown = compare_runs(database, shown, database.run(against), any_machine)
            except UnlikeRunsError as error:
                raise InputError(f"{error} Pass --any-machine to do so anyway.") from error
    if html is not None:
        from fusewatch.app.dashboard.markup.standalone import write_standalone

        write_standalone(shown, html)
    print_run(shown, format)
    upload_run(stored, db, upload)


def serve(
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 8050,
    prefix: Annotated[
        str | None, Option(metavar="/PATH", help="A proxy is in front, and shows the dashboard at this path.")
    ] = None,
    allow_host: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Also answer to this name, such as a proxy's. Repeatable."),
    ] = None,
    private: Annotated[
        bool | None,
        Option(
            "--private/--public",
            help="Whether reading needs the token too.",
            show_default="private off loopback or behind a proxy",
        ),
    ] = None,
    follow: Annotated[
        bool, Option("--follow", help="Keep up with the history's branch, and push triage to it.")
    ] = False,
    remote: history.Remote = history.DEFAULT_REMOTE,
    branch: history.BranchName = history.DEFAULT_BRANCH,
    webhook: Webhook = None,
    db: options.Db = options.DEFAULT_DB,
) -> None:
    """Serve the dashboard and the API. Writes need FUSEWATCH_TOKEN, or else a token that it makes."""
    from fusewatch.app.branch.following import following
    from fusewatch.app.branch.remote import Branch
    from fusewatch.app.server import serving
    from fusewatch.app.server.protocol import configured_token
    from fusewatch.db import Database
    from fusewatch.runner.history.alerts import update_alerts

    if not follow and (remote, branch) != (history.DEFAULT_REMOTE, history.DEFAULT_BRANCH):
        raise InputError("--remote and --branch say what to follow. Add --follow.")
    with Database(db) as database, ExitStack() as stack:
        if follow:
            stack.enter_context(following(database, Branch(remote, branch)))
        # A database that can only be read shows the alerts that it has, and the Overview says what they lack.
        with suppress(JobError):
            update_alerts(database)
        serving.serve(
            database,
            host,
            port,
            prefix=prefix,
            allowed_hosts=allow_host or (),
            token=configured_token(),
            private=private,
            webhook=webhook,
        )
    # The server returns only when it is interrupted.
    raise KeyboardInterrupt


def import_files(
    files: Annotated[
        list[Path],
        Argument(
            metavar="FILE...",
            help="Results of Google Benchmark, pytest-benchmark, migraphx-driver, trtexec or "
            "onnxruntime_perf_test, custom JSON, data.js, asv's results folder, history as CSV, "
            "comments of MIGraphX's bot, a result document or an export.",
            show_default=False,
        ),
    ],
    commit: Annotated[
        str | None,
        Option("--commit", metavar="COMMIT", help="What a tool's results are of.", show_default="the file's"),
    ] = None,
    date: Annotated[
        str | None,
        Option(
            "--date",
            metavar="DATE",
            help="Their place in history, such as 2026-03-01T12:00Z.",
            show_default="the file's",
        ),
    ] = None,
    better: Annotated[
        list[str] | None,
        Option(
            "--better",
            metavar="[NAME=]higher|lower",
            help="Which way is good, where a unit does not say. NAME is a case, metric or unit. Repeatable.",
        ),
    ] = None,
    suite: Annotated[
        str | None, Option("--suite", metavar="NAME", help="Put NAME/ before the names of the benchmarks.")
    ] = None,
    machine: Annotated[
        str | None,
        Option("--machine", metavar="NAME", help="Where they ran. Each machine has its own series."),
    ] = None,
    threshold: Annotated[
        str | None,
        Option(
            "--threshold",
            metavar="PERCENT",
            help="The smallest diff that matters in what is imported.",
            show_default="the configuration's, else 3",
        ),
    ] = None,
    config: options.ConfigFile = None,
    decimal: Annotated[
        Literal["point", "comma"] | None,
        Option("--decimal", case_sensitive=False, help="The decimal mark, where a column leaves it open."),
    ] = None,
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None,
        Option(
            "--date-order", case_sensitive=False, help="How to read 01/02/24, where a column leaves it open."
        ),
    ] = None,
    keep_stored: Annotated[
        bool, Option("--keep-stored", help="Leave out rows that contradict stored ones, and import the rest.")
    ] = False,
    db: options.Db = options.DEFAULT_DB,
    upload: options.Upload = None,
) -> None:
    """Store results and history from files: all of them, or nothing."""
    from fusewatch.app.tables.terminal import print_text
    from fusewatch.app.tables.text import inert
    from fusewatch.app.transfer.files import import_files as import_all
    from fusewatch.app.transfer.source import Settings
    from fusewatch.db import Database
    from fusewatch.runner.config.loading import validate_config
    from fusewatch.runner.zoo.selection import Selection

    if threshold is None:
        given = Selection(config_file=config).own_config
    else:
        given = validate_config({"threshold": threshold}, "The command line")
    threshold_pct = given.threshold if "threshold" in given.model_fields_set else None
    commit, date, machine, suite = (
        _given(option, text)
        for option, text in (
            ("--commit", commit),
            ("--date", date),
            ("--machine", machine),
            ("--suite", suite),
        )
    )
    settings = Settings(
        threshold_pct,
        decimal,
        date_order,
        keep_stored,
        commit,
        date,
        machine,
        _directions(better or []),
        suite,
    )
    with Database(db) as database:
        tally = import_all(database, files, settings)
        print_text(inert(str(tally)) + "\n")
        tell_of_new_alerts(database, None)
        if upload is not None:
            from fusewatch.app.upload import upload_imported

            print_text(upload_imported(database, tally.runs, upload) + "\n")


def _directions(texts: list[str]) -> dict[str, Literal["higher", "lower"]]:
    directions: dict[str, Literal["higher", "lower"]] = {}
    for text in texts:
        name, _, word = (part.strip() for part in text.rpartition("="))
        if word.lower() not in ("higher", "lower") or ("=" in text and not name):
            raise InputError(f"--better takes higher, lower, NAME=higher or NAME=lower, and not {text!r}.")
        better: Literal["higher", "lower"] = "higher" if word.lower() == "higher" else "lower"
        if directions.setdefault(name, better) != better:
            raise InputError(f"--better is both higher and lower{f' for {name!r}' if name else ''}.")
    return directions


def _given(option: str, text: str | None) -> str | None:
    from fusewatch.runner.config.fields import MAX_NAME_CHARS

    # An empty one is a variable that CI did not set.
    if text is not None and not (text.strip() and text.isprintable() and len(text) <= MAX_NAME_CHARS):
        raise InputError(f"{option} takes 1 to {MAX_NAME_CHARS} printable characters.")
    return text and text.strip()


def export(
    format: Annotated[
        Literal["jsonl", "json", "csv"] | None,
        Option(
            "--format",
            case_sensitive=False,
            help="JSON Lines, which json means too, loses nothing.",
            show_default="csv for a FILE that ends so, else jsonl",
        ),
    ] = None,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE", show_default="standard output")
    ] = None,
    db: options.Db = options.DEFAULT_DB,
) -> None:
    """Write out everything that is stored."""
    from fusewatch.app.transfer.files import export as export_all
    from fusewatch.db import Database

    as_csv = format == "csv" if format else output is not None and output.suffix.lower() == ".csv"
    with Database(db, create=False) as database:
        export_all(database, "csv" if as_csv else "jsonl", None if output == Path("-") else output)

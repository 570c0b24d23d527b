"""`fusewatch nightly`."""

from typing import Annotated

from typer import Option

from fusewatch.app.cli import options
from fusewatch.app.cli.alerts import Webhook, tell_of_new_alerts
from fusewatch.app.cli.measuring import VerdictError, station
from fusewatch.app.cli.uploading import upload_run
from fusewatch.db.errors import JobError


def nightly(
    build: options.BuildName = "current",
    yardstick: Annotated[
        str | None,
        Option(
            "--yardstick",
            metavar="BUILD",
            help="What every night is measured against.",
            show_default="the first night's build",
        ),
    ] = None,
    zoo: options.Zoo = None,
    config: options.ConfigFile = None,
    pattern: options.Pattern = None,
    dim: options.Dims = None,
    threshold: options.Threshold = None,
    budget: options.Budget = None,
    threads: options.Threads = None,
    shard: options.Shard = None,
    cluster: options.Cluster = None,
    webhook: Webhook = None,
    db: options.Db = options.DEFAULT_DB,
    upload: options.Upload = None,
    format: options.Format = "table",
) -> None:
    """Measure every variant against the yardstick, and raise alerts. The status is 1 for a new alert."""
    from fusewatch.app.github.night_text import render_night
    from fusewatch.app.github.summary import write_step_summary
    from fusewatch.app.tables.formats import print_run
    from fusewatch.runner.measure.request import Request, parse_dims
    from fusewatch.runner.nightly.night import run_night
    from fusewatch.runner.zoo.selection import Selection

    request = Request(Selection((), zoo, config, pattern), threshold, budget, threads, parse_dims(dim))
    with station(db, shard, cluster) as here:
        run, yardstick_failure = run_night(here, request, build, yardstick)
        print_run(run, format)
        new_here = tell_of_new_alerts(here.database, webhook)
        write_step_summary(lambda room: render_night(run, here.database.alerts(), room))
    # An alert is new only once, and a yardstick that does not install fails again tomorrow.
    if upload_run(run, db, upload) or new_here:
        raise VerdictError
    if yardstick_failure:
        raise JobError(f"The night is stored, but without its yardstick. {yardstick_failure}")

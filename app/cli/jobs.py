"""The commands that CI runs: `pr`, `comment`, `artifact` and `nightly`."""

import dataclasses
import logging
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fusewatch.app.cli import options
from fusewatch.app.cli.alerts import Webhook, tell_of_new_alerts
from fusewatch.app.cli.measuring import (
    VerdictError,
    exit_by_verdict,
    measure,
    open_executor,
    request_from,
    upload_run,
)
from fusewatch.db.errors import InputError, JobError

if TYPE_CHECKING:
    from fusewatch.runner.pull_requests.plan import Proposal

log = logging.getLogger(__name__)


def pr(
    base: Annotated[
        str | None,
        Option("--base", metavar="REF", help="The branch to merge into.", show_default="the event's"),
    ] = None,
    head: Annotated[
        str | None,
        Option("--head", metavar="REF", help="What is proposed.", show_default="the event's, else HEAD"),
    ] = None,
    old: Annotated[
        str | None, Option("--old", metavar="BUILD", help="The merge base, built already.")
    ] = None,
    new: Annotated[str | None, Option("--new", metavar="BUILD", help="The head, built already.")] = None,
    output: Annotated[
        Path, Option("--output", metavar="FILE", help="The result file. The comment goes beside it, as .md.")
    ] = Path("fusewatch-result.json"),
    zoo: options.Zoo = None,
    config: options.ConfigFile = None,
    pattern: options.Pattern = None,
    dim: options.Dims = None,
    threshold: options.Threshold = None,
    budget: options.Budget = None,
    threads: options.Threads = None,
    shard: options.Shard = None,
    cluster: options.Cluster = None,
    db: options.Db = options.DEFAULT_DB,
    upload: options.Upload = None,
    format: options.Format = "markdown",
    fail_on: options.FailOn = "regressed",
) -> None:
    """Compare a pull request's head with its merge base, by the base's settings."""
    from fusewatch.app.forges.comment_text import MAX_COMMENT_CHARS, render_comment
    from fusewatch.app.forges.jobs import current_job, write_summary
    from fusewatch.app.forges.thread import accept_slowdowns
    from fusewatch.app.tables.formats import print_run
    from fusewatch.app.tables.terminal import print_document
    from fusewatch.runner.pull_requests.plan import plan_pull_request

    job = current_job()
    proposal = _proposal(job.proposal(), base, head)
    if (old is None) != (new is None):
        raise InputError("Give both --old and --new, or neither.")
    if output.suffix.lower() == ".md" or output.is_dir():
        raise InputError(f"--output names the JSON result file, which {output} cannot be.")
    output.parent.mkdir(parents=True, exist_ok=True)
    comment_file = output.with_suffix(".md")
    # If this run fails, an earlier one's result must not be posted for it.
    output.unlink(missing_ok=True)
    comment_file.unlink(missing_ok=True)
    request = request_from(None, zoo, config, pattern, dim, threshold, budget, threads)
    result = measure(
        plan_pull_request(request, proposal, (old, new) if old and new else None), db, shard, cluster
    )
    # In the file, any slower row tells `comment` of the label. But a wrong one must not read as accepted.
    shown = result.model_copy(deep=True)
    accept_slowdowns(shown, proposal.accepted)
    comment = render_comment(shown, max_chars=MAX_COMMENT_CHARS, steps=job.next_steps)
    output.write_text(result.model_dump_json(), encoding="utf-8")
    comment_file.write_text(comment, encoding="utf-8")
    write_summary(job, lambda room: render_comment(shown, max_chars=room, steps=job.next_steps))
    if format == "markdown":
        print_document(comment)
    else:
        print_run(result, format)
    upload_run(result, db, upload)
    exit_by_verdict(result, fail_on)


def _proposal(of_job: "Proposal | None", base: str | None, head: str | None) -> "Proposal":
    """Returns the change that the job's event names, as far as the flags name no other."""
    from fusewatch.runner.pull_requests.plan import Proposal

    if of_job is None:
        if base is None:
            raise InputError("This job is for no pull request. Name the branch to merge into with --base.")
        return Proposal(base, head or "HEAD")
    return dataclasses.replace(
        of_job,
        base_ref=base or of_job.base_ref,
        head_ref=head or of_job.head_ref,
        accepted=of_job.accepted and head in (None, of_job.head_ref),
    )


def comment(
    result: Annotated[
        Path, Argument(metavar="RESULT.json", help="The result file of `pr`, or any --format json document.")
    ],
    pr: Annotated[
        int | None,
        Option("--pr", metavar="N", min=1, help="The pull request.", show_default="the event's"),
    ] = None,
    zoo: Annotated[
        str | None,
        Option("--zoo", metavar="ZOO", help="That of `pr`. It names the status if the measuring job failed."),
    ] = None,
    dashboard: Annotated[
        str | None,
        Option(
            "--dashboard", metavar="URL", envvar="FUSEWATCH_DASHBOARD_URL", help="A dashboard to link to."
        ),
    ] = None,
) -> None:
    """Post a result on its pull request, as a comment and a commit status.

    The repository, token and forge are those of `GITHUB_REPOSITORY`, `GITHUB_TOKEN` and `GITHUB_API_URL`.
    On GitLab they are those of `CI_PROJECT_ID`, `FUSEWATCH_GITLAB_TOKEN` and `CI_API_V4_URL`.
    """
    from fusewatch.app.forges.posting import post_result

    post_result(result, pr, dashboard, zoo=Path(zoo).stem if zoo else None)


def artifact(
    job: Annotated[str, Argument(metavar="JOB", help="The name of a job in the same pipeline.")],
    file: Annotated[Path, Argument(metavar="FILE", help="Its path among the artifacts, and here.")],
) -> None:
    """On GitLab, download one file that another job left, and nothing else of that job's.

    If the job left no such file, there is none afterwards.
    """
    from fusewatch.app.forges.gitlab import open_gitlab
    from fusewatch.app.forges.gitlab_ci import Pipeline

    if file.is_absolute() or ".." in file.parts or file.is_dir():
        raise InputError(f"FILE names a file in the job's own folder, which {file} cannot be.")
    with open_gitlab(Pipeline(), time.sleep) as forge:
        if not forge.download_artifact(job, file):
            log.warning("The job %s left no %s, or its artifacts have expired.", job, file)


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
    from fusewatch.app.forges.comment_text import render_night
    from fusewatch.app.forges.jobs import current_job, write_summary
    from fusewatch.app.tables.formats import print_run
    from fusewatch.app.tables.sentences import undownloaded
    from fusewatch.runner.nightly.night import run_night

    request = request_from(None, zoo, config, pattern, dim, threshold, budget, threads)
    job = current_job()
    with open_executor(db, shard, cluster) as here:
        run, yardstick_failure = run_night(here, request, build, yardstick)
        print_run(run, format)
        new_here = tell_of_new_alerts(here.database, webhook)
        write_summary(job, lambda room: render_night(run, here.database.alerts(), room, job.next_steps))
    # An alert is new only once, and a yardstick that does not install fails again tomorrow.
    if upload_run(run, db, upload) or new_here:
        raise VerdictError
    if yardstick_failure:
        raise JobError(f"The night is stored, but without its yardstick. {yardstick_failure}")
    # No alert tells of these, and a night that did not look must not pass.
    if lacking := undownloaded(run.rows):
        raise JobError(f"The night is stored, but with {lacking}.")

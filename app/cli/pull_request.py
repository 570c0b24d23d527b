"""`fusewatch pr`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from fusewatch.app.cli import options
from fusewatch.app.cli.measuring import exit_by_verdict, measure
from fusewatch.app.cli.uploading import upload_run
from fusewatch.db.errors import InputError

if TYPE_CHECKING:
    from fusewatch.runner.pull_requests.plan import Proposal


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
    from fusewatch.app.github.acceptance import accept_slowdowns
    from fusewatch.app.github.comment_text import MAX_COMMENT_CHARS, render_comment
    from fusewatch.app.github.summary import write_step_summary
    from fusewatch.app.tables.formats import print_run
    from fusewatch.app.tables.output import print_document
    from fusewatch.runner.measure.request import Request, parse_dims
    from fusewatch.runner.pull_requests.plan import plan_pull_request
    from fusewatch.runner.zoo.selection import Selection

    proposal = _proposal(base, head)
    if (old is None) != (new is None):
        raise InputError("Give both --old and --new, or neither.")
    if output.suffix.lower() == ".md" or output.is_dir():
        raise InputError(f"--output names the JSON result file, which {output} cannot be.")
    output.parent.mkdir(parents=True, exist_ok=True)
    comment_file = output.with_suffix(".md")
    # If this run fails, an earlier one's result must not be posted for it.
    output.unlink(missing_ok=True)
    comment_file.unlink(missing_ok=True)
    request = Request(Selection((), zoo, config, pattern), threshold, budget, threads, parse_dims(dim))
    result = measure(
        plan_pull_request(request, proposal, (old, new) if old and new else None), db, shard, cluster
    )
    # In the file, any slower row tells `comment` of the label. But a wrong one must not read as accepted.
    shown = result.model_copy(deep=True)
    accept_slowdowns(shown, proposal.accepted)
    comment = render_comment(shown, max_chars=MAX_COMMENT_CHARS)
    output.write_text(result.model_dump_json(), encoding="utf-8")
    comment_file.write_text(comment, encoding="utf-8")
    write_step_summary(lambda room: render_comment(shown, max_chars=room))
    if format == "markdown":
        print_document(comment)
    else:
        print_run(result, format)
    upload_run(result, db, upload)
    exit_by_verdict(result, fail_on)


def _proposal(base: str | None, head: str | None) -> "Proposal":
    from fusewatch.app.github.event import current_event
    from fusewatch.runner.pull_requests.plan import Proposal

    event = current_event()
    if event.name == "pull_request_target":
        raise InputError(
            "`fusewatch pr` runs the pull request's code, which under pull_request_target would get your "
            "secrets. Measure on `pull_request` and post on `workflow_run`: `fusewatch init` writes both."
        )
    event_head = event.at("pull_request", "head", "sha") or event.at("merge_group", "head_sha")
    base = base or event.at("pull_request", "base", "sha") or event.at("merge_group", "base_sha")
    if base is None:
        raise InputError("There is no pull request event to read. Name the branch to merge into with --base.")
    accepted = event.accepts_its_head and head in (None, event_head)
    return Proposal(base, head or event_head or "HEAD", event.at("pull_request", "number"), accepted)

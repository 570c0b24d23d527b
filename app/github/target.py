"""Which pull request a result belongs to, and whether it is about that pull request's head."""

import re

from fusewatch.app.github.event import Event
from fusewatch.app.github.forge import Forge, web_address
from fusewatch.app.github.replies import Pull
from fusewatch.db.document import PullRequest, Run
from fusewatch.db.errors import InputError

# A build may add to a hash, to say that its tree had changes.
_HASH = re.compile(r"[0-9a-f]{7,64}")


class OutdatedError(Exception):
    """The result came too late to be posted, which is nobody's fault."""


def require_head(pull: Pull, commit: str) -> None:
    if not pull.head.sha.startswith(commit):
        raise OutdatedError(
            f"The result is outdated: it is for commit {commit[:10]}, and the head of pull request "
            f"{pull.number} is {pull.head.sha[:10]}. The comment was left alone."
        )


def find_pull(forge: Forge, event: Event, run: Run, number: int | None) -> Pull:
    """Also makes the run name what it is posted for."""
    claim = run.pull_request or PullRequest()
    if event.name == "workflow_run":
        pull = pull_of_workflow_run(forge, event, number)
        _name_commit(run, pull.head.sha)
        run.pull_request = PullRequest(number=pull.number, base=claim.base, head=pull.head.sha)
        return pull
    number = number or event.at("pull_request", "number") or claim.number
    if not isinstance(number, int) or number < 1:
        raise InputError("Neither the event nor the result names a pull request. Give --pr.")
    pull = forge.pull(number)
    if claim.head:
        if not (head := _hash(claim.head)):
            raise InputError("The result's pull_request.head is no commit hash.")
        require_head(pull, head)
    else:
        _refuse_earlier_commit(forge, pull, run)
    run.pull_request = claim.model_copy(update={"number": number})
    return pull


def _refuse_earlier_commit(forge: Forge, pull: Pull, run: Run) -> None:
    """A commit that is none of the pull request's, such as a trial merge, does not date the result."""
    names = [row.new.commit for row in run.rows if row.new.commit] or [run.commit or ""]
    measured = tuple(set(filter(None, map(_hash, names))))
    if measured and not pull.head.sha.startswith(measured):
        for commit in forge.commits(pull.number):
            if commit.sha.startswith(measured):
                require_head(pull, commit.sha)


def pull_of_workflow_run(forge: Forge, event: Event, number: int | None) -> Pull:
    """The event's own list of pull requests is empty for forks."""
    commit, branch = event.at("workflow_run", "head_sha"), event.at("workflow_run", "head_branch")
    repository = event.at("workflow_run", "head_repository", "full_name")
    if not (isinstance(commit, str) and _HASH.fullmatch(commit) and isinstance(repository, str)):
        raise InputError("The workflow_run event lacks its head commit or its head repository.")

    def is_from_there(pull: Pull) -> bool:
        if pull.head.repo is None or pull.head.repo.full_name.lower() != repository.lower():
            return False
        return bool(pull.head.ref == branch if branch else pull.head.sha == commit)

    if number is not None:
        if not is_from_there(pull := forge.pull(number)):
            raise InputError(f"--pr {number} is not the pull request that the workflow run measured.")
    else:
        head = f"{repository.partition('/')[0]}:{branch}" if branch else None
        pulls = list(filter(is_from_there, forge.open_pulls(head)))
        if not pulls:
            raise OutdatedError(f"No open pull request has the head {commit[:10]}, so nothing was posted.")
        if len(pulls) > 1:
            numbers = ", ".join(str(each.number) for each in pulls)
            raise InputError(f"Pull requests {numbers} have the same head branch. Choose one with --pr.")
        pull = pulls[0]
    require_head(pull, commit)
    return pull


def measuring_job_page(event: Event) -> str | None:
    address = event.at("workflow_run", "html_url")
    return str(web_address(address, "The workflow run's html_url")) if address else None


def _name_commit(run: Run, commit: str) -> None:
    if run.commit != commit:
        run.commit, run.commit_title = commit, None
    for row in run.rows:
        row.new.commit = row.new.commit and commit


def _hash(name: str) -> str | None:
    found = _HASH.match(name.lower())
    return found[0] if found else None

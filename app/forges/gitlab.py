"""The forge protocol on GitLab, where a comment is a note and a status is a job in a pipeline."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any, TypeVar
from urllib.parse import quote

from gitlab.v4.objects import ProjectMergeRequest
from pydantic import AliasPath, AwareDatetime, BaseModel, ConfigDict, Field

from fusewatch.app.forges.api import unless_gone
from fusewatch.app.forges.gitlab_ci import Pipeline
from fusewatch.app.forges.gitlab_client import Client, open_client
from fusewatch.app.forges.protocol import (
    ACCEPT_LABEL,
    Comment,
    FailedJob,
    Landed,
    Pull,
    QueueEntry,
    Status,
    require_head,
)
from fusewatch.db.errors import InputError, JobError

MAX_LINK_CHARS = 255
MAX_ARTIFACT_BYTES = 2**28

# GitLab runs a line such as `/merge` as a quick action, with the token's rights.
_QUICK_ACTION = re.compile("^(?=/)", re.MULTILINE)

_Hash = Annotated[str, Field(pattern=r"^\w+$")]


class _Reply(BaseModel):
    """Is read from python-gitlab's objects, which check nothing."""

    model_config = ConfigDict(from_attributes=True)


class _User(_Reply):
    id: int


class _Pipeline(_Reply):
    id: int
    project_id: int
    sha: _Hash
    ref: str


class _MergeRequest(_Reply):
    iid: int
    sha: _Hash
    web_url: str
    labels: list[str]
    source_branch: str
    # None once the fork is deleted.
    source_project_id: int | None = None
    head_pipeline: _Pipeline | None = None


class _Note(_Reply):
    id: int
    body: str
    author: _User | None = None


class _Commit(_Reply):
    id: _Hash
    parent_ids: list[str] | None = None


class _Version(_Reply):
    """The merge request's diff from one push on."""

    head_commit_sha: str | None
    created_at: AwareDatetime


class _LabelEvent(_Reply):
    action: str
    # None once the label is deleted.
    name: str | None = Field(None, validation_alias=AliasPath("label", "name"))
    created_at: AwareDatetime


class _Job(_Reply):
    id: int
    name: str
    status: str
    web_url: str | None = None


R = TypeVar("R", bound=_Reply)


class GitLab:
    def __init__(self, client: Client, pipeline: Pipeline) -> None:
        self._client, self._project, self._pipeline = client, client.project, pipeline

    def measured_pull(self, number: int | None) -> Pull | None:
        if (own := self._pipeline.pull_number) is None:
            return None
        if number not in (None, own):
            raise InputError(f"--pr {number} is not the merge request of this pipeline, which is {own}.")
        require_head(pull := self.pull(own), self._pipeline.head)
        return pull

    def failed_job(self) -> FailedJob | None:
        # A job that times out is `failed`. Ours is told from the project's other jobs by its name.
        for job in self._jobs():
            if "fusewatch" in job.name and job.status in ("failed", "canceled"):
                return FailedJob(job.web_url, job.status == "canceled")
        return None

    def pull(self, number: int) -> Pull:
        found = self._merge_request(number)
        return Pull(found.iid, found.sha, found.web_url, ACCEPT_LABEL in found.labels)

    def commits(self, pull: Pull) -> list[str]:
        action = "list the merge request's commits"
        return [commit.id for commit in self._list(action, _Commit, self._handle(pull).commits)]

    def own_comments(self, pull: Pull) -> list[Comment]:
        # Oldest first, so that a note that is written meanwhile moves no other onto the next page.
        user, notes = self._user, self._handle(pull).notes
        found = self._list("read the notes", _Note, lambda: notes.list(iterator=True, sort="asc"))
        return [_comment(pull, note) for note in found if note.author == user]

    def add_comment(self, pull: Pull, body: str, landed: Landed) -> Comment:
        return self._write_note(pull, self._handle(pull).notes.create, body, landed)

    def edit_comment(self, pull: Pull, comment: Comment, body: str, landed: Landed) -> Comment | None:
        notes = self._handle(pull).notes
        with unless_gone():
            return self._write_note(pull, lambda fields: notes.update(comment.id, fields), body, landed)
        return None

    def _write_note(
        self, pull: Pull, write: Callable[[dict[str, str]], object], body: str, landed: Landed
    ) -> Comment:
        fields = {"body": _QUICK_ACTION.sub(" ", body)}
        return self._client.call(
            "post the note", lambda: _comment(pull, _Note.model_validate(write(fields))), landed
        )

    def delete_comment(self, pull: Pull, comment: Comment) -> None:
        with unless_gone():
            self._client.call("delete the earlier note", lambda: self._handle(pull).notes.delete(comment.id))

    def label_came_with_head(self, pull: Pull, claimed: bool) -> bool:
        """Compares when the label was added with when the head was pushed. A label starts no pipeline."""
        handle = self._handle(pull)
        versions = self._list("list the pushes", _Version, lambda: handle.diffs.list(iterator=True))
        versions.sort(key=lambda version: version.created_at, reverse=True)
        # A change of the target branch makes a further version with the same head.
        current = list(takewhile(lambda version: version.head_commit_sha == pull.head, versions))
        if not current or current == versions:
            return bool(current)
        events = self._list(
            "list the label's events", _LabelEvent, lambda: handle.resourcelabelevents.list(iterator=True)
        )
        added = (event.created_at for event in events if (event.action, event.name) == ("add", ACCEPT_LABEL))
        return any(time > current[-1].created_at for time in added)

    def remove_accept_label(self, pull: Pull) -> None:
        self._client.call(
            f"remove the label {ACCEPT_LABEL}",
            lambda: self._project.mergerequests.update(pull.number, {"remove_labels": ACCEPT_LABEL}),
        )

    def set_status(self, subject: Pull | QueueEntry, status: Status) -> None:
        project, commit, place = self._place_of_status(subject)
        fields = place | {
            "name": status.context,
            "state": "success" if status.state == "success" else "failed",
            "description": status.description,
        }
        if status.link and len(status.link) <= MAX_LINK_CHARS:
            fields["target_url"] = status.link
        statuses = self._client.api.projects.get(project, lazy=True).commits.get(commit, lazy=True).statuses
        # One that arrives twice takes the place of the first, as a job that is run again does.
        self._client.call("set the commit status", lambda: statuses.create(fields))

    def _place_of_status(self, subject: Pull | QueueEntry) -> tuple[int | str, str, dict[str, object]]:
        """Returns the project, the commit and the fields that put a status into the pipeline that gates.

        Without them GitLab may make a pipeline of the status alone, whose success would hide a failed one.
        """
        if isinstance(subject, QueueEntry) or self._pipeline.pull_number is not None:
            return self._project.id, self._pipeline.commit, {"pipeline_id": self._pipeline.id}
        found = self._merge_request(subject.number)
        if (pipeline := found.head_pipeline) and self._is_for_head(pipeline, subject.head):
            return pipeline.project_id, pipeline.sha, {"pipeline_id": pipeline.id}
        return found.source_project_id or self._project.id, subject.head, {"ref": found.source_branch}

    def _is_for_head(self, pipeline: _Pipeline, head: str) -> bool:
        if not re.fullmatch(r"refs/merge-requests/\d+/merge", pipeline.ref):
            return pipeline.sha == head
        merge = self._get("read the trial merge", _Commit, lambda: self._project.commits.get(pipeline.sha))
        return head in (merge.parent_ids or [])

    def status_contexts(self, commit: str) -> list[str]:
        statuses = self._project.commits.get(commit, lazy=True).statuses
        try:
            found = self._list("read the statuses", _Job, lambda: statuses.list(iterator=True))
        except JobError:
            return []
        return [status.name for status in found]

    def download_artifact(self, job_name: str, path: Path) -> bool:
        """Writes the file at `path` from the artifacts of a job of this pipeline, if they hold it."""
        if not (jobs := [job for job in self._jobs() if job.name == job_name]):
            raise InputError(f"This pipeline has no job named {job_name!r}.")
        job = self._project.jobs.get(jobs[0].id, lazy=True)

        def download() -> None:
            chunks = job.artifact(quote(path.as_posix()), streamed=True, iterator=True, chunk_size=2**16)
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                for chunk in chunks:
                    file.write(chunk)
                    if file.tell() > MAX_ARTIFACT_BYTES:
                        raise JobError(f"{path} is larger than the limit of {MAX_ARTIFACT_BYTES >> 20} MiB.")

        # A file of that name in the checkout must not pass for the job's.
        path.unlink(missing_ok=True)
        with unless_gone():
            self._client.call(f"download {path}", download)
        return path.exists()

    def _jobs(self) -> list[_Job]:
        """Lists the latest attempt at each job of this pipeline."""
        jobs = self._project.pipelines.get(self._pipeline.id, lazy=True).jobs
        return self._list("list the pipeline's jobs", _Job, lambda: jobs.list(iterator=True))

    def _handle(self, pull: Pull) -> ProjectMergeRequest:
        return self._project.mergerequests.get(pull.number, lazy=True)

    def _merge_request(self, number: int) -> _MergeRequest:
        action = f"read merge request {number} of project {self._project.id}"
        return self._get(action, _MergeRequest, lambda: self._project.mergerequests.get(number))

    @cached_property
    def _user(self) -> _User:
        return self._get("find the token's account", _User, lambda: self._client.api.http_get("/user"))

    def _get(self, action: str, shape: type[R], request: Callable[[], object]) -> R:
        return self._client.call(action, lambda: shape.model_validate(request()))

    def _list(self, action: str, shape: type[R], request: Callable[[], Any]) -> list[R]:
        return self._client.call(action, lambda: [shape.model_validate(item) for item in request()])


def _comment(pull: Pull, note: _Note) -> Comment:
    return Comment(note.id, note.body, f"{pull.url}#note_{note.id}")


@contextmanager
def open_gitlab(pipeline: Pipeline, sleep: Callable[[float], None]) -> Iterator[GitLab]:
    with open_client(sleep) as client:
        yield GitLab(client, pipeline)

"""A stand-in for GitLab on loopback, with one project, its repository, and merge request 7.

Paths, paging, limits and the rights of a job's token follow GitLab's docs. Which pipeline a status joins
follows its source, Ci::CreateCommitStatusService.
"""

import base64
import os
import re
import subprocess
from datetime import UTC, datetime, timedelta
from itertools import count
from urllib.parse import parse_qsl, unquote, urlencode

from support.stand_in import StandIn

PROJECT, PROJECT_ID, FORK_ID = "acme/tools/compiler", 42, 43
TOKEN, JOB_TOKEN = "syntheticAccessTokenForTheStandIn", "syntheticJobTokenForTheStandIn"
BOT, SOMEONE = 501, 77
NOT_FOUND = 404, {"message": "404 Not found"}
UNAUTHORIZED = 401, {"message": "401 Unauthorized"}


class GitLabStandIn(StandIn):
    usual_headers = {"RateLimit-Remaining": 1999, "RateLimit-Reset": 0}

    def __init__(self, repositories=None):
        """`repositories` is the folder that holds the bare repository PROJECT.git, if there is one."""
        super().__init__()
        self._repositories, self._ids = repositories, count(1000)
        # Under a path, as a server of one's own may be.
        self.server_url = f"{self.origin}/gitlab"
        self.url, self.project_url = f"{self.server_url}/api/v4", f"{self.server_url}/{PROJECT}"
        self.scopes = {"api"}
        self.merge_request = {
            "iid": 7,
            "labels": [],
            "source_branch": "feature",
            "source_project_id": PROJECT_ID,
            "head_pipeline": None,
            "web_url": f"{self.project_url}/-/merge_requests/7",
        }
        self.parents, self.artifacts = {}, {}
        self.notes, self.versions, self.label_events, self.quick_actions = [], [], [], []
        self.pipelines, self.jobs, self.statuses, self.deployments = [], [], [], []

    def push(self, head):
        self.merge_request["sha"], self.parents[head] = head, []
        self.versions.insert(0, self._record(head_commit_sha=head))

    def label(self, name):
        self.merge_request["labels"].append(name)
        self.label_events.append(self._record(action="add", label={"name": name}))

    def note(self, body, author, **fields):
        self.notes.append(self._record(body=body, author={"id": author}, **fields))
        return self.notes[-1]

    def job(self, name, status, artifacts=None):
        """Adds a job to the latest pipeline, in place of an earlier attempt."""
        job = self._record(name=name, status=status, pipeline_id=self.pipelines[-1]["id"])
        job["web_url"], self.artifacts[job["id"]] = f"{self.project_url}/-/jobs/{job['id']}", artifacts or {}
        self.jobs = [
            each for each in self.jobs if (each["name"], each["pipeline_id"]) != (name, job["pipeline_id"])
        ]
        self.jobs.append(job)
        return job

    def start_pipeline(self, sha, ref, project_id=PROJECT_ID):
        """Returns its predefined variables."""
        self.pipelines.append(pipeline := self._record(sha=sha, ref=ref, project_id=project_id))
        return {
            "GITLAB_CI": "true",
            "CI_API_V4_URL": self.url,
            "CI_JOB_TOKEN": JOB_TOKEN,
            "CI_PROJECT_ID": str(project_id),
            "CI_PIPELINE_ID": str(pipeline["id"]),
            "CI_PIPELINE_URL": f"{self.project_url}/-/pipelines/{pipeline['id']}",
            "CI_COMMIT_SHA": sha,
        }

    def start_merge_request_pipeline(self, base, kind="detached", merge=None, target=""):
        """`merge` is the trial merge with `target`, for the kinds `merged_result` and `merge_train`."""
        head, source = self.merge_request["sha"], self.merge_request["source_project_id"]
        ref = {"detached": "head", "merged_result": "merge", "merge_train": "train"}[kind]
        variables = self.start_pipeline(merge or head, f"refs/merge-requests/7/{ref}", source)
        self.merge_request["head_pipeline"] = self.pipelines[-1]
        if merge:
            self.parents[merge] = [target, head]
        return variables | {
            "CI_PIPELINE_SOURCE": "merge_request_event",
            "CI_MERGE_REQUEST_IID": "7",
            "CI_MERGE_REQUEST_EVENT_TYPE": kind,
            "CI_MERGE_REQUEST_PROJECT_ID": str(PROJECT_ID),
            "CI_MERGE_REQUEST_PROJECT_URL": self.project_url,
            "CI_MERGE_REQUEST_SOURCE_PROJECT_ID": str(source),
            "CI_MERGE_REQUEST_DIFF_BASE_SHA": base,
            "CI_MERGE_REQUEST_SOURCE_BRANCH_SHA": head if merge else "",
            "CI_MERGE_REQUEST_TARGET_BRANCH_SHA": target,
        }

    def route(self, method, url, headers, body):
        if url.path.startswith(f"/gitlab/{PROJECT}.git/"):
            return self._git(method, url, headers, body)
        parts = [unquote(part) for part in url.path.removeprefix("/gitlab/api/v4/").split("/")]
        is_a_job = headers["JOB-TOKEN"] == JOB_TOKEN and parts[2:] == ["deployments"]
        if headers["PRIVATE-TOKEN"] != TOKEN and not is_a_job:
            return UNAUTHORIZED
        if method != "GET" and "api" not in self.scopes:
            return 403, {"error": "insufficient_scope", "error_description": "It needs higher privileges."}
        match parts:
            case ["user"]:
                return 200, {"id": BOT, "username": f"project_{PROJECT_ID}_bot_0a1b"}
            case ["projects", project, "statuses", sha] if method == "POST":
                return self._set_status(PROJECT_ID if project == PROJECT else int(project), sha, body)
            case ["projects", project, *rest] if project in (PROJECT, str(PROJECT_ID)):
                return self._read(rest, url) if method == "GET" else self._write(method, rest, body)
        return NOT_FOUND

    def _read(self, parts, url):
        query = dict(parse_qsl(url.query))
        match parts:
            case ["merge_requests", "7"]:
                return 200, self.merge_request
            case ["merge_requests", "7", "notes"]:
                status, notes, headers = self._page(
                    self.notes[:: 1 if query.get("sort") == "asc" else -1], url
                )
                # What the account may not see is taken out after paging, so any page may be short.
                return status, [note for note in notes if not note.get("hidden")], headers
            case ["merge_requests", "7", "commits"]:
                return self._page([{"id": each["head_commit_sha"]} for each in self.versions], url)
            case ["merge_requests", "7", "versions"]:
                return self._page(self.versions, url)
            case ["merge_requests", "7", "resource_label_events"]:
                return self._page(self.label_events, url)
            case ["repository", "commits", sha] if sha in self.parents:
                return 200, {"id": sha, "parent_ids": self.parents[sha]}
            case ["repository", "commits", sha, "statuses"]:
                return self._page([each for each in self.statuses if each["sha"] == sha], url)
            case ["pipelines", id, "jobs"]:
                return self._page([job for job in self.jobs[::-1] if job["pipeline_id"] == int(id)], url)
            case ["jobs", id, "artifacts", *path] if "/".join(path) in self.artifacts[int(id)]:
                return 200, self.artifacts[int(id)]["/".join(path)], {"Content-Type": "text/plain"}
            case ["deployments"]:
                asked = {key: query[key] for key in ("environment", "status") if key in query}
                return self._page([each for each in self.deployments if asked.items() <= each.items()], url)
        return NOT_FOUND

    def _write(self, method, parts, body):
        if isinstance(body, bytes):
            body = dict(parse_qsl(body.decode()))
        if len(text := body.get("body", "")) > 1_000_000:
            return 400, {"message": {"note": ["is too long (maximum is 1000000 characters)"]}}
        # GitLab spares code blocks, but its releases differ in what they take for one.
        self.quick_actions += re.findall(r"^/(\w+)", text := text.replace("\r", "").rstrip(), re.MULTILINE)
        note = next((each for each in self.notes if str(each["id"]) == parts[-1]), None)
        match method, *parts:
            case "POST", "merge_requests", "7", "notes":
                return 201, self.note(text, BOT)
            case _, "merge_requests", "7", "notes", _ if note and note["author"]["id"] != BOT:
                return 403, {"message": "403 Forbidden"}
            case "PUT", "merge_requests", "7", "notes", _ if note:
                note["body"] = text
                return 200, note
            case "DELETE", "merge_requests", "7", "notes", _ if note:
                self.notes.remove(note)
                return 204, None
            case "PUT", "merge_requests", "7":
                for name in set(body["remove_labels"].split(",")) & set(self.merge_request["labels"]):
                    self.merge_request["labels"].remove(name)
                    self.label_events.append(self._record(action="remove", label={"name": name}))
                return 200, self.merge_request
            case "POST", "deployments" if {"environment", "sha", "ref", "tag", "status"} <= body.keys():
                self.deployments.append(self._record(**body))
                return 201, self.deployments[-1]
        return NOT_FOUND

    def _set_status(self, project, sha, body):
        if body["state"] not in ("pending", "running", "success", "failed", "canceled", "skipped"):
            return 400, {"error": "state does not have a valid value"}
        if any(len(body.get(key, "")) > 255 for key in ("name", "description", "target_url")):
            return 400, {"message": "is too long (maximum is 255 characters)"}
        wanted = {"project_id": project, "sha": sha, "ref": body.get("ref"), "id": body.get("pipeline_id")}
        wanted = {key: value for key, value in wanted.items() if value}
        pipeline = next((each for each in self.pipelines[::-1] if wanted.items() <= each.items()), None)
        if sha not in self.parents or (pipeline is None and "pipeline_id" in body):
            return NOT_FOUND
        if pipeline is None:
            self.pipelines.append(pipeline := self._record(**wanted, source="external"))
        place = {"pipeline_id": pipeline["id"], "name": body["name"]}
        if any(place.items() <= job.items() for job in self.jobs):
            return 400, {"message": {"name": ["has already been taken"]}}
        self.statuses = [each for each in self.statuses if not place.items() <= each.items()]
        self.statuses.append(
            self._record(**{"target_url": None} | body | place, sha=sha, status=body["state"])
        )
        return 201, self.statuses[-1]

    def _git(self, method, url, headers, body):
        """Serves the repository. A job's token may fetch, and only the access token may push."""
        login = base64.b64decode(headers.get("Authorization", "Basic ").split(" ")[1]).decode()
        if (password := login.partition(":")[2]) not in (TOKEN, JOB_TOKEN):
            return *UNAUTHORIZED, {"WWW-Authenticate": 'Basic realm="GitLab"'}
        if password != TOKEN and "git-receive-pack" in url.geturl():
            return 403, b"You are not allowed to upload code.", {"Content-Type": "text/plain"}
        request = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self._repositories),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "someone",
            "REQUEST_METHOD": method,
            "PATH_INFO": url.path.removeprefix("/gitlab"),
            "QUERY_STRING": url.query,
            "CONTENT_TYPE": headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": headers.get("Content-Encoding", ""),
        }
        reply = subprocess.check_output(["git", "http-backend"], input=body or b"", env=request)
        head, _, content = reply.partition(b"\r\n\r\n")
        fields = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return int(fields.pop("Status", "200")[:3]), content, fields

    def _page(self, items, url):
        query = dict(parse_qsl(url.query))
        size, page = min(int(query.get("per_page", 20)), 100), int(query.get("page", 1))
        headers = {"X-Page": page, "X-Per-Page": size}
        if page * size < len(items):
            link = f"{self.link_origin}{url.path}?{urlencode(query | {'page': page + 1})}"
            headers |= {"X-Next-Page": page + 1, "Link": f'<{link}>; rel="next"'}
        return 200, items[(page - 1) * size : page * size], headers

    def _record(self, **fields):
        """Each is a second younger than the last."""
        id = next(self._ids)
        time = datetime(2025, 1, 1, tzinfo=UTC) + timedelta(seconds=id)
        return fields | {"id": id, "created_at": f"{time:%Y-%m-%dT%H:%M:%S}.000Z"}

"""A stand-in for GitHub's API on loopback, with one repository.

Paths, parameters and status codes follow its OpenAPI description; limits and errors follow its docs.
"""

import re
from itertools import count
from urllib.parse import parse_qsl, urlencode

from support.stand_in import StandIn

REPOSITORY = "acme/compiler"
TOKEN = "ghs_syntheticTokenForTheStandIn"
NOT_FOUND = 404, {"message": "Not Found"}
NOT_ACCESSIBLE = 403, {"message": "Resource not accessible by integration"}


class GitHubStandIn(StandIn):
    usual_headers = {"x-ratelimit-remaining": 999}

    def __init__(self):
        super().__init__()
        self.login = "github-actions[bot]"
        self.permissions = {"pull-requests", "statuses"}
        self.pulls, self.commits = {}, {}
        self.comments, self.statuses, self.workflow_runs = [], [], []
        self._ids = count(2**32)
        # As on an enterprise server.
        self.url = f"{self.origin}/api/v3"

    def open_pull(self, number, head, repository=REPOSITORY, branch="feature"):
        head_fields = {"ref": branch, "repo": {"full_name": repository}}
        self.pulls[number] = {"number": number, "state": "open", "head": head_fields, "labels": []}
        self.pulls[number]["html_url"] = f"{self.origin}/{REPOSITORY}/pull/{number}"
        self.commits[number] = []
        self.push(number, head)

    def push(self, number, head):
        self.pulls[number]["head"]["sha"] = head
        self.commits[number].append({"sha": head})

    def label(self, number, name):
        self.pulls[number]["labels"].append({"id": next(self._ids), "name": name})

    def comment(self, number, body, login):
        """A login of None is a deleted account."""
        id = next(self._ids)
        link = f"{self.origin}/{REPOSITORY}/pull/{number}#issuecomment-{id}"
        user = login and {"login": login}
        self.comments.append({"id": id, "number": number, "body": body, "user": user, "html_url": link})
        return self.comments[-1]

    def route(self, method, url, headers, body):
        if headers["Authorization"] != f"Bearer {TOKEN}":
            return 401, {"message": "Bad credentials"}
        if (method, url.path) == ("POST", "/api/graphql"):
            return 200, {"data": {"viewer": {"login": self.login}}}
        if (method, url.path) == ("GET", "/api/v3/user"):
            return NOT_ACCESSIBLE if self.login.endswith("[bot]") else (200, {"login": self.login})
        parts = re.sub(f"^/api/v3/(repos/{REPOSITORY}|repositories/1)/", "", url.path).split("/")
        if method == "GET":
            return self._read(parts, url)
        if ("statuses" if parts[0] == "statuses" else "pull-requests") not in self.permissions:
            return NOT_ACCESSIBLE
        return self._write(method, parts, body)

    def _read(self, parts, url):
        match parts:
            case ["pulls"]:
                query = dict(parse_qsl(url.query))
                pulls = [pull for pull in self.pulls.values() if pull["state"] == query.get("state", "open")]
                return self._page([pull for pull in pulls if query.get("head") in (None, _head(pull))], url)
            case ["pulls", number] if int(number) in self.pulls:
                return 200, self.pulls[int(number)]
            case ["pulls", number, "commits"]:
                return self._page(self.commits[int(number)][:250], url)
            case ["issues", number, "comments"]:
                return self._page([each for each in self.comments if each["number"] == int(number)], url)
            case ["actions", "workflows", workflow, "runs"]:
                asked = int(workflow), dict(parse_qsl(url.query))["head_sha"]
                runs = [run for run in self.workflow_runs if (run["workflow_id"], run["head_sha"]) == asked]
                return 200, {"total_count": len(runs), "workflow_runs": runs[::-1]}
            case ["commits", sha, "status"]:
                latest = {each["context"].lower(): each for each in self.statuses if each["sha"] == sha}
                return 200, {"statuses": list(latest.values())}
        return NOT_FOUND

    def _write(self, method, parts, body):
        if len(body.get("body", "")) > 65_536:
            return _invalid("body is too long (maximum is 65536 characters)")
        comment = next((each for each in self.comments if str(each["id"]) == parts[-1]), None)
        match method, *parts:
            case "POST", "issues", number, "comments":
                return 201, self.comment(int(number), body["body"], self.login)
            case "PATCH", "issues", "comments", _ if comment:
                comment["body"] = body["body"]
                return 200, comment
            case "DELETE", "issues", "comments", _ if comment:
                self.comments.remove(comment)
                return 204, None
            case "DELETE", "issues", number, "labels", name:
                pull = self.pulls[int(number)]
                before, pull["labels"] = pull["labels"], [x for x in pull["labels"] if x["name"] != name]
                return NOT_FOUND if before == pull["labels"] else (200, pull["labels"])
            case "POST", "statuses", sha:
                return self._set_status(sha, body)
        return NOT_FOUND

    def _set_status(self, sha, body):
        if body["state"] not in ("error", "failure", "pending", "success"):
            return _invalid("state is not included in the list")
        if len(body["description"]) > 140 or len(body["context"]) > 255:
            return _invalid("too long")
        if max(body["description"] + body["context"]) > "\uffff":
            return _invalid("no characters of four bytes")
        if not any({"sha": sha} in commits for commits in self.commits.values()):
            return 422, {"message": f"No commit found for SHA: {sha}"}
        self.statuses.append({"target_url": None, **body, "sha": sha})
        return 201, self.statuses[-1]

    def _page(self, items, url):
        query = dict(parse_qsl(url.query))
        size, page = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))
        last = -(-len(items) // size)
        pages = {"prev": page - 1, "first": 1} if page > 1 else {}
        pages |= {"next": page + 1, "last": last} if page < last else {}
        # GitHub's links name the repository by its id.
        address = self.link_origin + url.path.replace(f"repos/{REPOSITORY}", "repositories/1")
        links = [f'<{address}?{urlencode(query | {"page": to})}>; rel="{rel}"' for rel, to in pages.items()]
        return 200, items[(page - 1) * size : page * size], {"Link": ", ".join(links)} if links else {}


def _head(pull):
    return f"{pull['head']['repo']['full_name'].partition('/')[0]}:{pull['head']['ref']}"


def _invalid(message):
    return 422, {"message": "Validation Failed", "errors": [{"code": "custom", "message": message}]}

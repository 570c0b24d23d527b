"""`pr` and `comment` against a real forge. With SCREENSHOT=FILE it saves a picture of the red comment."""

import os
from contextlib import contextmanager

import pytest

from support.browser import chromium
from support.commands import fusewatch
from support.gitea import gitea_server, wait_until
from support.models import HEADER, busy_graph
from support.repositories import commit, git, make_repository
from support.showcase import AWKWARD_NAMES, showcase_row, showcase_run

pytestmark = pytest.mark.integration

AUTHOR, BOT, BYSTANDER = "author", "fusewatch", "someone"
# Wide, so that a busy machine cannot leave an unchanged model unsure.
CONFIG = """
threshold = 25

[[model]]
source = "encoder.onnxtxt"

[[model]]
source = "decoder.onnxtxt"
"""


class Project:
    """A repository on the forge, its clone, and one open pull request."""

    def __init__(self, gitea, token, folder):
        self.gitea, self.folder, self.name = gitea, folder, f"{AUTHOR}/{folder.name}"
        self.environment = {
            "GITHUB_API_URL": gitea.api_url,
            "GITHUB_REPOSITORY": self.name,
            "GITHUB_TOKEN": token,
        }
        gitea.call(AUTHOR, "POST", "/user/repos", name=folder.name, default_branch="main")
        self.call("PUT", f"/collaborators/{BOT}", permission="write")
        models = {"encoder.onnxtxt": HEADER + busy_graph(20), "decoder.onnxtxt": HEADER + busy_graph(30)}
        make_repository(folder)
        self.base = self._push("main", {"fusewatch.toml": CONFIG, **models}, "Add the models")
        git(folder, "switch", "--create", "change")
        self.head = self._push("change", {"encoder.onnxtxt": HEADER + busy_graph(60)}, "Deepen the encoder")
        wait_until(lambda: len(self.call("GET", "/branches") or []) == 2)
        self.number = self.call("POST", "/pulls", base="main", head="change", title="Rework")["number"]

    def call(self, method, path, **fields):
        return self.gitea.call(AUTHOR, method, f"/repos/{self.name}{path}", **fields)

    def update(self, files, title):
        self.head = self._push("change", files, title)
        wait_until(lambda: self.call("GET", f"/pulls/{self.number}")["head"]["sha"] == self.head)

    def measure(self, status):
        fusewatch(
            "pr",
            "--base",
            "main",
            "--head",
            "change",
            "--output",
            "result.json",
            cwd=self.folder,
            status=status,
        )

    def post(self):
        """Returns the thread's only comment."""
        fusewatch("comment", "result.json", "--pr", self.number, cwd=self.folder, env=self.environment)
        [comment] = self.call("GET", f"/issues/{self.number}/comments")
        return comment

    def status(self, commit):
        [status] = self.call("GET", f"/commits/{commit}/status")["statuses"]
        return status["status"], status["description"]

    @contextmanager
    def rendered(self, comment):
        with chromium() as browser, browser.new_context(viewport={"width": 1280, "height": 1200}) as context:
            context.route(
                lambda url: not url.startswith(f"{self.gitea.address}/"), lambda route: route.abort()
            )
            page = context.new_page()
            page.goto(comment["html_url"].partition("#")[0])
            yield page.locator(f"#issuecomment-{comment['id']}")

    def _push(self, branch, files, title):
        pushed = commit(self.folder, files, title)
        git(self.folder, "push", self.gitea.push_url(AUTHOR, self.name), branch)
        return pushed


@pytest.fixture(scope="module")
def forge():
    with gitea_server() as gitea:
        tokens = {name: gitea.add_user(name) for name in (AUTHOR, BOT, BYSTANDER)}
        yield gitea, tokens[BOT]


def test_a_slowdown_gets_a_red_comment_which_the_fix_turns_green(forge, tmp_path):
    project = Project(*forge, tmp_path / "models")
    slow_head = project.head
    project.measure(status=1)
    red = project.post()
    assert red["user"]["login"] == BOT
    assert project.status(slow_head) == (
        "failure",
        "Not recommended to merge: 1 of 2 rows flagged (1 slower)",
    )
    with project.rendered(red) as comment:
        assert comment.locator(".markup h2").inner_text() == "🔴 Not recommended to merge"
        assert comment.locator(".markup td:first-child:visible").all_inner_texts() == ["encoder"]
        assert "MatMul 20 → 60" in comment.inner_text()
        commits = [link.get_attribute("href") for link in comment.locator(".markup p a").all()]
        assert commits == [f"/{project.name}/commit/{sha[:10]}" for sha in (slow_head, project.base)]
        if path := os.environ.get("SCREENSHOT"):
            comment.locator(".comment-container").screenshot(path=path)
        comment.get_by_text("Rate table", exact=True).click()
        assert comment.locator("details td:first-child:visible").all_inner_texts() == ["encoder", "decoder"]

    project.update({"encoder.onnxtxt": HEADER + busy_graph(19)}, "Make the encoder shallow again")
    project.measure(status=0)
    green = project.post()
    assert green["id"] == red["id"]
    assert "## ✅ OK to merge" in green["body"]
    assert project.status(project.head) == ("success", "OK to merge: no row is flagged")
    assert project.status(slow_head)[0] == "failure"


def test_awkward_names_are_rendered_as_text_and_notify_nobody(forge, tmp_path):
    project = Project(*forge, tmp_path / "names")
    other = project.call("POST", "/issues", title="Unrelated")["number"]
    names = [
        *AWKWARD_NAMES[:5],
        f"@{BYSTANDER}",
        f"closes #{other} !{other} {project.name}#{other}",
        f"{project.base} net-{project.base[:8]}",
        f"{project.gitea.address}/{project.name}/issues/{other} a@example.invalid",
        "</details> <!-- ![picture](/assets/img/logo.png) [[wiki]] [^1] - [x] $$a$$",
    ]
    rows = [
        showcase_row(
            name, 2, 1, "slower", "known", message=name, reasons=[name], notes=[name], reproduce=name
        )
        for name in names
    ]
    run = showcase_run(rows, notes=names, commit_title=" ".join(names))
    (project.folder / "result.json").write_text(run.model_dump_json(), encoding="utf-8")
    with project.rendered(project.post()) as comment:
        body = comment.locator(".markup")
        assert body.locator("a:not(.anchor), img, input, del, em, .math, .language-math").count() == 0
        assert body.locator("> details").count() == 3
        assert body.locator("td:first-child").all_text_contents() == names * 2
        assert body.locator("td:last-child").all_text_contents() == ["🔴 slower"] * len(names) * 2
    assert project.call("GET", f"/issues/{other}/timeline") in ([], None)

    # A true mention, made later, shows that the queue of notifications has been worked through.
    project.call("POST", f"/issues/{other}/comments", body=f"@{BYSTANDER}")
    notified = wait_until(lambda: project.gitea.call(BYSTANDER, "GET", "/notifications"))
    assert [notification["subject"]["title"] for notification in notified] == ["Unrelated"]

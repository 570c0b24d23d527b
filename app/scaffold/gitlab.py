"""The pipeline for GitLab, and what its project's owner must still set up."""

import json
import textwrap
from pathlib import Path
from urllib.parse import urlsplit

from fusewatch.app.scaffold.files import read_template, render_template
from fusewatch.app.scaffold.source import is_action
from fusewatch.runner.builds.git import origin_url

PIPELINE, JOBS = Path(".gitlab-ci.yml"), Path(".gitlab/fusewatch.yml")

NEXT_STEPS = """\
  2. Make an access token with the role Developer and the scopes api and write_repository. In Settings, CI/CD,
     add it as the variable FUSEWATCH_GITLAB_TOKEN: masked, not protected, for the environments fusewatch/*.
  3. If forks send merge requests, keep their pipelines out of the project, where they could get the token:
     glab api --method PUT projects/:id --field ci_allow_fork_pipelines_to_run_in_parent_project=false
  4. Merge these files. To block regressions, turn on "Pipelines must succeed" in Settings, Merge requests.
  5. In Build, Pipeline schedules, add a nightly one for the default branch, described as "Fusewatch"."""


def is_on_gitlab(root: Path) -> bool:
    """Tells by the host of `origin`, or by GitLab's own files if that host names no forge."""
    host = urlsplit(origin_url(root) or "").netloc.lower()
    if "gitlab" in host or "github" in host:
        return "gitlab" in host
    return (root / PIPELINE).exists() or (root / JOBS.parent).is_dir()


def pipeline_files(source: str | None, pages: bool = False) -> dict[Path, str]:
    """Renders the jobs, and a pipeline that includes them. With no source, they read FUSEWATCH_SOURCE."""
    url = f"git+https://github.com/{source}" if source and is_action(source) else source
    return {
        JOBS: render_template("gitlab-jobs.yml", url=url and json.dumps(url), pages=pages),
        PIPELINE: read_template("gitlab-ci.yml"),
    }


def what_to_include(root: Path) -> str | None:
    """Says what a pipeline of the user's own still lacks to run the jobs."""
    if (root / PIPELINE).is_file() and JOBS.as_posix().encode() in (root / PIPELINE).read_bytes():
        return None
    return (
        f"Nothing runs until you add this to {PIPELINE}. If that lists `stages`, one must be `test`. Any\n"
        "job of yours that is not meant for the nightly schedule needs a rule that says so.\n"
    ) + textwrap.indent(read_template("gitlab-ci.yml"), "  ")

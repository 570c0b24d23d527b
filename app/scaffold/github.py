"""The workflows for GitHub Actions."""

import json
import re
from pathlib import Path
from urllib.parse import urlsplit

from fusewatch.app.scaffold.files import render_template
from fusewatch.app.scaffold.source import is_action
from fusewatch.runner.builds.git import origin_url

WORKFLOWS = ("fusewatch-measure.yml", "fusewatch-comment.yml", "fusewatch-nightly.yml")
PAGES_WORKFLOW = "fusewatch-pages.yml"
# A name without a dot is an alias in somebody's SSH settings.
_CLOUD = re.compile(r"(.+\.)?github\.com(-.+)?|.+\.ghe\.com|[\w-]*")


def workflow_files(source: str | None, pages: bool = False) -> dict[Path, str]:
    """Renders the workflows. With no source, they read the repository variable FUSEWATCH_SOURCE."""
    action = source if source and is_action(source) else None
    values = {
        "action": action,
        # `uses` takes neither a URL nor a variable, so for those action.yml's steps are written out.
        "url": json.dumps(source) if source and not action else None,
        "enterprise": is_enterprise_server(),
    }
    names = (*WORKFLOWS, PAGES_WORKFLOW) if pages else WORKFLOWS
    return {Path(".github/workflows", name): render_template(name, **values) for name in names}


def is_enterprise_server() -> bool:
    """Tells by `origin`. Such a server runs only the artifact actions that github.com refuses to load."""
    return not _CLOUD.fullmatch(urlsplit(origin_url() or "").netloc.lower())

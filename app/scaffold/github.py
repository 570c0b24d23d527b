"""The workflows for GitHub and Gitea."""

import json
import textwrap
from pathlib import Path

from fusewatch.app.scaffold.files import read_template
from fusewatch.app.scaffold.source import is_action

WORKFLOWS = ("fusewatch-measure.yml", "fusewatch-comment.yml", "fusewatch-nightly.yml")
_STEP_INDENT = " " * 6


def workflow_files(source: str | None) -> dict[Path, str]:
    """Renders the workflows. With no source, they read the repository variable FUSEWATCH_SOURCE."""
    steps = textwrap.indent(_install_steps(source), _STEP_INDENT)
    return {
        Path(".github/workflows", name): read_template(name).replace(f"{_STEP_INDENT}# __INSTALL__\n", steps)
        for name in WORKFLOWS
    }


def _install_steps(source: str | None) -> str:
    if source and is_action(source):
        return f"- uses: {source}\n"
    # `uses` takes neither a URL nor a variable, so these are action.yml's steps, written out.
    steps = read_template("install-steps.yml")
    if source:
        return steps.replace("__SOURCE__", json.dumps(source))
    steps = steps.replace("__SOURCE__", "${{ vars.FUSEWATCH_SOURCE }}")
    return read_template("require-variable-step.yml") + steps

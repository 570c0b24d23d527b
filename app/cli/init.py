"""`fusewatch init`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option


def init(
    transform: Annotated[
        str | None,
        Option(
            "--transform",
            metavar="TRANSFORM",
            help="The optimiser to guard: MODULE:FUNCTION, or a command with {input} and {output}.",
        ),
    ] = None,
    source: Annotated[
        str | None,
        Option(
            "--source",
            metavar="SOURCE",
            help="Where the workflows get Fusewatch: OWNER/REPO@REF on GitHub, or a git or wheel URL.",
            show_default="where it was installed from",
        ),
    ] = None,
    forge: Annotated[
        Literal["github", "gitlab"] | None,
        Option(
            "--forge",
            help="Whose pipeline to write.",
            show_default="by the remote `origin`, else by .gitlab-ci.yml",
        ),
    ] = None,
    pages: Annotated[
        bool, Option("--pages", help="Also publish the dashboard on the forge's Pages, which can be public.")
    ] = False,
) -> None:
    """Write fusewatch.toml and the workflows for GitHub or GitLab. Nothing is overwritten."""
    from fusewatch.app.scaffold import github, gitlab
    from fusewatch.app.scaffold.configuration import (
        MAX_LISTED_MODELS,
        check_transform,
        configuration_text,
        find_projects,
        repository_models,
        setup_command,
    )
    from fusewatch.app.scaffold.files import write_new
    from fusewatch.app.scaffold.source import check_source, own_source
    from fusewatch.app.tables.terminal import print_text
    from fusewatch.app.tables.text import log_lines
    from fusewatch.runner.builds.build import working_tree
    from fusewatch.runner.config.loading import CONFIG_NAME

    if source is not None:
        check_source(source)
    if transform is not None:
        check_transform(transform)
    root, config_file = working_tree(), Path(CONFIG_NAME)
    models, projects = repository_models(root), find_projects(root)
    setup = setup_command(root, projects, transform)
    listed, workflows_source = models[:MAX_LISTED_MODELS], source or own_source()
    is_gitlab = forge == "gitlab" if forge else gitlab.is_on_gitlab(root)
    render = gitlab.pipeline_files if is_gitlab else github.workflow_files
    workflows = render(workflows_source, pages)
    files = {config_file: configuration_text(listed, transform, setup)} | workflows
    written = {path for path, text in files.items() if write_new(root / path, text)}

    lines = [f"In {root}, for {'GitLab' if is_gitlab else 'GitHub'}{'' if forge else ' (see --forge)'}:"]
    lines += [f"  Wrote {path}" if path in written else f"  Kept {path}, which exists" for path in files]
    if config_file in written:
        lines.append(_about_models(len(listed), len(models)))
        if transform:
            lines.append(_about_transform(setup))
        elif setup:
            lines.append(f"Each commit is built with `{setup}`.")
        else:
            lines.append(_NO_PROJECT)
    elif transform:
        lines.append(_unused("--transform"))
    if (written - {gitlab.PIPELINE}) & workflows.keys():
        lines.append(_about_source(workflows_source))
    elif source:
        lines.append(_unused("--source"))
    if pages:
        publishing = workflows.items() - render(workflows_source, False).items()
        lines.append(_PAGES if written & dict(publishing).keys() else _unused("--pages"))
    if is_gitlab and (to_include := gitlab.what_to_include(root)):
        lines.append(to_include)
    if config_file in written and not transform and projects and not projects[0].is_onnx_runtime:
        lines.append(_STILL_TO_WRITE.format(name=projects[0].name))
    if written:
        lines += [_FIRST_STEP, gitlab.NEXT_STEPS if is_gitlab else _GITHUB_STEPS]
        if pages and not is_gitlab:
            lines.append("  4. In Settings, Pages, choose GitHub Actions as the source.")
    print_text("".join(f"{line}\n" for line in log_lines("\n".join(lines))))


_NO_PROJECT = """\
There is no Python project here, so only changes to models are measured. If this repository builds a compiler,
give [build] a `setup` in fusewatch.toml, and add a variant with `backend` or `transform`."""
_STILL_TO_WRITE = """\
No variant runs {name} yet, so a change to it is not measured. You must still add this to fusewatch.toml,
where it stands as a comment:
  variants = ["fused", "ours"]
  [variant.ours]
  transform = "MODULE:FUNCTION"   # for an optimiser: a function of two paths, from ONNX to ONNX, or else
  backend = "MODULE:CLASS"        # for a compiler: a class with version(), compile(model) and run(inputs)
If only the models matter, delete [build] instead."""
_PAGES = """\
Each night publishes the dashboard on Pages, in place of any site that is there. Pages can be public even if
the repository is private. The dashboard shows models' names and commits' titles, so check who may see it."""
_FIRST_STEP = """\
Next:
  1. Commit, and try it as the workflows will build it: `fusewatch run --build git:HEAD`, in that folder."""
_GITHUB_STEPS = """\
  2. Merge these files into the default branch. Pull requests get their comment from then on.
  3. To block regressions, require the commit status `fusewatch` in the branch's rules."""


def _unused(flag: str) -> str:
    return f"{flag} had no effect, as the files that hold it exist. Delete them to have them written again."


def _about_models(listed: int, found: int) -> str:
    if not found:
        return "Git sees no ONNX model here, so the built-in zoo `quick` is measured until you list yours."
    return f"The configuration lists {listed} of the repository's {found} ONNX models."


def _about_transform(setup: str | None) -> str:
    how = (
        f"Each commit is built with `{setup}`." if setup else "If it needs packages, give [build] a `setup`."
    )
    return f"Your transform is the variant `ours`. {how}"


def _about_source(source: str | None) -> str:
    if source:
        return f"The workflows install Fusewatch from {source}, which their runners must be able to read."
    return (
        "The workflows do not know where to get Fusewatch, and fail until you set the repository variable\n"
        "FUSEWATCH_SOURCE to its git or wheel URL. Pull requests from forks get no variables: for those,\n"
        "delete the workflows and run `fusewatch init --source SOURCE`."
    )

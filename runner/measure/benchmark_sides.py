"""A benchmark's command on each side, and whether each really runs code of its own side."""

import dataclasses
import filecmp
import os
import re
import shlex
from pathlib import Path

from fusewatch.db.errors import InputError
from fusewatch.runner.builds.build import Build, off_limits, whereabouts
from fusewatch.runner.config.schema import Config
from fusewatch.runner.measure.plan import Plan, PlannedRow, Side, are_alike_to
from fusewatch.runner.processes.child import ChildError
from fusewatch.runner.timing.self_timed import Command, CommandError
from fusewatch.runner.zoo.cases import CommandSource

_WORD = re.compile(r"[\w./+@-]{1,200}")
# Of files that an interpreter or a loader runs, although they need not be executable.
_CODE = re.compile(
    r"\.(py|sh|bash|js|mjs|ts|rb|pl|lua|jl|r|jar|mk|so(\.\d+)*|a|o|c|cc|cpp|cu|go|rs)$|^makefile$", re.I
)
_SEVERAL_STEPS = re.compile(r"[;\n]|&&|\|\|")
_DEPENDS_ON_PLACE = re.compile(r"\$\((?!nproc\))|`|\.\.")


def command_of(side: Side, cores: list[int], timeout: float) -> Command:
    source = side.case and side.case.source
    assert isinstance(source, CommandSource)
    variables = {**side.build.environment, **_activation(side.build), **side.variant.settings.environment}
    line, better = source.settings.command, source.settings.better
    return Command(line, source.folder, side.variant.name, variables, cores, timeout, better)


def _activation(build: Build) -> dict[str, str]:
    """A build with an environment of its own comes first on the PATH. Any other leaves the user's."""
    if build.name.startswith(("current", "git:")) and not build.built_in:
        return {}
    scripts = build.python.parent
    return {"PATH": os.pathsep.join([str(scripts), *os.get_exec_path()]), "VIRTUAL_ENV": str(scripts.parent)}


def refuse_unbuilt(plan: Plan) -> None:
    """What an earlier `setup` left in the working tree may be stale, and would pass for the commit."""
    for row in plan.rows if plan.config.build.setup else ():
        if (
            row.is_benchmark
            and row.between == "builds"
            and "current" in (row.old.build.name, row.new.build.name)
        ):
            raise InputError(
                f"The benchmark {row.case.name} needs `setup`, which is not run for the build `current`. "
                "Name the build git:HEAD, or python:PATH if you have built the working tree yourself."
            )


def with_hint(error: CommandError, build: Build, config: Config) -> CommandError:
    """Adds the likely cause where the working tree lacks a program that `setup` would make."""
    if not (error.step == "starting" and config.build.setup and build.name == "current"):
        return error
    hint = "`setup` is not run for the build `current`: build the program first, or pass --build git:HEAD."
    return CommandError(f"{str(error).removesuffix('.')}. {hint}", error.log, error.step)


def refuse_working_tree(build: Build, command: Command, scratch: Path) -> None:
    """Runs the command of another commit under watch, lest Python take its code from the working tree."""
    if not off_limits(build):
        return
    scratch.mkdir()
    *shell, line = command.words(scratch / "results.json")
    words = [*shell, f"cd {shlex.quote(str(command.folder))}\nPATH={shlex.quote(command.path)}\n{line}"]
    try:
        with build.start_worker(command.timeout, command.variables, preload=False) as worker:
            worker.call("load_transform", transform=words, **whereabouts(build))
            worker.call("transform", source=scratch / "none", target=scratch / "none")
    except ChildError as error:
        # Any other fault shows in its first round.
        if error.kind == "cannot_start":
            raise CommandError(f"cannot be used: {error}", step="starting") from error


def sameness(row: PlannedRow, old: Command, new: Command, scratch: Path) -> str | None:
    """Says why the sides ran the very same program, if they did although they should differ."""
    assert isinstance(row.case.source, CommandSource)
    if row.old.variant != row.new.variant:
        advice = "Give a variant an `environment`, or write {variant} in the command."
        alike = are_alike_to(row.case.source, row.old.variant, row.new.variant)
        return f"Both variants give the command the same environment. {advice}" if alike else None
    if row.old.build == row.new.build or old.line != new.line:
        return None
    if old.variables != new.variables and (old.folder == new.folder or _names_a_program_of(row, new)):
        return None
    data = _data_named_by(new)
    # Against a yardstick, a program that both sides share would hide its own changes for good.
    if not row.is_against_yardstick and not all(
        _are_equal(old.folder / each, new.folder / each) for each in data
    ):
        return None
    if old.folder != new.folder and not _runs_with_only(data, new, row.new, scratch):
        return None
    return (
        "The command runs no code of its side's checkout or build, so both sides ran the same program. "
        "Have `setup` in [build] make the program, and name it by a relative path."
    )


def _names_a_program_of(row: PlannedRow, command: Command) -> bool:
    builds = [side.build for side in (row.old, row.new) if _activation(side.build)]
    words = [word for word in _WORD.findall(command.line) if "/" not in word]
    return any((build.python.parent / word).is_file() for build in builds for word in words)


def _data_named_by(command: Command) -> list[Path]:
    """Returns the files in its folder that the command names, other than code."""
    named = {
        Path(word) for word in _WORD.findall(command.line) if not word.startswith("/") and ".." not in word
    }
    return [path for path in sorted(named) if (file := command.folder / path).is_file() and not is_code(file)]


def is_code(file: Path) -> bool:
    # Unlike Path's own test, this takes a word that is too long to be a name.
    return os.path.isfile(file) and bool(_CODE.search(file.name) or os.access(file, os.X_OK))  # noqa: PTH113


def _are_equal(one: Path, other: Path) -> bool:
    return one.is_file() and filecmp.cmp(one, other, shallow=False)


def _runs_with_only(data: list[Path], command: Command, side: Side, scratch: Path) -> bool:
    """Tries the command outside its checkout and its build, with links to the files that it names."""
    # Elsewhere, `cd $(cat place) && rm -r build` would go home and remove that folder there.
    if _SEVERAL_STEPS.search(command.line.strip()) and _DEPENDS_ON_PLACE.search(command.line):
        return False
    # It is an empty repository, so that an installed script that asks git for the root stays inside.
    # `git init` would obey GIT_DIR, which names the user's own repository in a hook.
    bare = scratch / "bare"
    for name in ("objects", "refs"):
        (bare / ".git" / name).mkdir(parents=True)
    (bare / ".git" / "HEAD").write_text("ref: refs/heads/main\n")
    for path in data:
        (bare / path).parent.mkdir(parents=True, exist_ok=True)
        (bare / path).symlink_to(command.folder / path)
    homeless = dataclasses.replace(command, folder=bare, variables=side.variant.settings.environment)
    try:
        homeless.take_turn(scratch / "turn")
    except CommandError:
        return False
    return True

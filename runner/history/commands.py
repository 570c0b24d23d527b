"""The command lines that lead on from a stored row. Every table shows them, so this imports little."""

import re
import shlex

from fusewatch.db.document import Comparison, Result, Run
from fusewatch.db.document.comparison import NO_BUILD, UNFUSED, is_failure
from fusewatch.db.document.run import NIGHTLY_KINDS, Pin


def command_for(row: Comparison, command: str, *words: str) -> str:
    """A command line that measures the row's case with the row's settings."""
    return shlex.join(["fusewatch", command, *(row.arguments or [row.case]), *words])


def build_flag(run: Run, result: Result) -> list[str]:
    return [] if (name := build_name(result, run.rebuild)) == "current" else ["--build", name]


def next_commands(row: Comparison, run: Run, old_run: Run | None = None) -> dict[str, str]:
    """The commands that lead on from a flagged row of `run`, or from a row between it and `old_run`.

    They are `explain` and then `reduce`, by their names.
    """
    if not row.is_onnx:
        return {}
    is_wrong = is_failure(row.speed, row.accuracy) or (run.kind == "explain" and row.accuracy == "known")
    is_worse, costs = is_wrong or row.speed in ("slower", "unsure"), row.worse_costs or row.unsure_costs
    if not (row.reproduce and (is_worse or costs)) or (sides := _side_flags(row, run, old_run)) is None:
        return {}
    words = [*sides, *(["--metric", costs[0]] if costs and not is_wrong and row.speed != "slower" else [])]
    commands = {} if run.kind == "explain" else {"explain": command_for(row, "explain", *words)}
    has_one_model = row.old.model_digest == row.new.model_digest and row.between != "models"
    if has_one_model and (is_wrong or row.is_worse) and row.new.failed_step not in ("preparing", "starting"):
        # There --budget is the time for the whole search.
        pairs = zip(["", *row.arguments], row.arguments, strict=False)
        arguments = [word for before, word in pairs if "--budget" not in (before, word)] or [row.case]
        folder = "reduced-" + re.sub(r"\W", "", row.id)[:6]
        commands["reduce"] = shlex.join(["fusewatch", "reduce", *arguments, *words, "-o", folder])
    return commands


def _side_flags(row: Comparison, run: Run, old_run: Run | None) -> list[str] | None:
    if row.between == "models":
        # Its arguments name the two files.
        return ["--variant", row.new.variant, *build_flag(run, row.new)] if row.arguments else None
    if row.between == "variants" or row.old.build == NO_BUILD:
        # With no old build, all there is to hold it against is the model without fusion.
        old = row.old.variant if row.between == "variants" else UNFUSED
        if old == row.new.variant:
            return None
        sides = ["--variants", f"{old},{row.new.variant}", *build_flag(run, row.new)]
    else:
        old_pin = old_run.rebuild if old_run else run.yardstick
        old, new = build_names((row.old, old_pin), (row.new, run.rebuild))
        if (
            run.kind in NIGHTLY_KINDS
            and not old_run
            and row.old.commit
            and row.old.runtime == row.new.runtime
        ):
            # One release, so it is the commits' models that differ.
            old = f"git:{row.old.commit:.12}"
            new = f"git:{run.rebuild.commit:.12}" if run.rebuild and run.rebuild.commit else new
        sides = ["--old", old, "--new", new, "--variant", row.new.variant]
    return sides


def build_names(*sides: tuple[Result, Pin | None]) -> list[str]:
    builds = [build_name(result, pin) for result, pin in sides]
    commits = [pin.commit if pin else None for _, pin in sides]
    if builds[0] == builds[1] and commits[0] != commits[1] and all(commits):
        # One release, so it is the commits' models that differ.
        return [f"git:{commit:.12}" for commit in commits]
    return builds


def build_name(result: Result, pin: Pin | None) -> str:
    """A name that still means the build after a branch has moved or a package was upgraded."""
    if result.commit and result.build.startswith("git:"):
        return f"git:{result.commit:.12}"
    return pin.build if pin else result.build

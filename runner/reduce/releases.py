"""Finds the first release, or commit, in which a report's script shows its fault."""

import logging
from pathlib import Path

from fusewatch.db.errors import InputError, JobError
from fusewatch.runner.bisect.bisecting import line_of_builds
from fusewatch.runner.bisect.search import Candidate, Mark, search
from fusewatch.runner.builds.resolve import open_build
from fusewatch.runner.measure.plan import Request, pinned_name
from fusewatch.runner.processes.folders import scratch_folder
from fusewatch.runner.processes.machine import machine_to_ourselves
from fusewatch.runner.reduce.report import Finding
from fusewatch.runner.reduce.script import GONE, PRESENT, run_script

log = logging.getLogger(__name__)

OLDEST = "onnxruntime==1.17.0"
_MARKS: dict[int | None, Mark] = {PRESENT: "bad", GONE: "good"}


def first_bad(finding: Finding, folder: Path, request: Request, timeout: float) -> str:
    """Returns a sentence for the report."""
    old, new = (each.launch.build for each in (finding.sides.old, finding.sides.new))
    ends = [
        pinned_name(each) if each.name != "current" else each.runtime.replace(" ", "==")
        for each in (old, new)
    ]
    if old == new and not (new.commit or finding.sides.new.launch.variant.own_passes):
        ends[0] = OLDEST
    try:
        line = line_of_builds(request, *ends)
    except InputError as error:
        log.warning("There is no line of releases or commits to search: %s", error)
        return "The first bad release was not sought, since the builds are no two releases or commits."

    def judge(place: int) -> Mark:
        try:
            with (
                open_build(line[place].build, request.config()) as build,
                machine_to_ourselves(),
                scratch_folder() as scratch,
            ):
                status, _ = run_script(folder, scratch, finding.needs, build, finding.old_build, timeout)
        except (InputError, JobError):
            status = None
        log.info("%s: %s", line[place].build, mark := _MARKS.get(status, "skipped"))
        return mark

    noun = "commit" if line[0].commit else "release"
    # The earliest may be too old for the model.
    start, mark = next(
        ((at, mark) for at in range(len(line) - 1) if (mark := judge(at)) != "skipped"), (0, "skipped")
    )
    if mark != "good":
        if mark == "skipped":
            return f"No earlier {noun} runs the script."
        return f"The fault is already in {_name(line[start])}, the earliest {noun} that was tried."
    low, high = (start + each for each in search(len(line) - start, lambda place: judge(start + place)))
    if high - low > 1:
        return f"{_name(line[low])} is good and {_name(line[high])} is bad. Those between do not run it."
    return f"The first bad {noun} is {_name(line[high])}. The last good one is {_name(line[low])}."


def _name(candidate: Candidate) -> str:
    return candidate.build.removeprefix("git:").replace("==", " ")

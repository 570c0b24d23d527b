"""Writes the folder of a bug report: the model, its inputs, the script, and the text to paste."""

import hashlib
import json
import math
import os
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx

from fusewatch.db.document import Machine
from fusewatch.db.document.machine import platform_of
from fusewatch.db.document.metrics import RATE, Metric
from fusewatch.db.errors import InputError
from fusewatch.runner.builds.build import Build
from fusewatch.runner.fusion.pipeline import require_folder
from fusewatch.runner.reduce.bench import Setup
from fusewatch.runner.reduce.cuts import MAX_SHAPE_ELEMENTS, Cut, nested
from fusewatch.runner.reduce.faults import Sides, Sighting
from fusewatch.runner.reduce.script import Needs, render, side_of
from fusewatch.runner.worker.shipped import TRANSFORMS

MAX_TEXT_CHARS = 6_000
MAX_PRINTED_LINES, MAX_LINE_CHARS = 30, 600
OPS_IN_TITLE = 4
# A ratio nearer to 1 than this gets more turns.
CLOSE_RATIO = 1.5
# It lists what was written, with each file's hash. Only those files are ever replaced.
MANIFEST = ".fusewatch-report.json"
_ALWAYS_WRITTEN = ("repro.py", "report.md", "inputs.npz", "model.onnx")


@dataclass
class Finding:
    """All that a report tells."""

    cut: Cut
    seen: Sighting
    sides: Sides
    # Their names and versions, old and new.
    runtimes: tuple[str, str]
    machine: Machine
    metric: Metric | None
    repeats: bool
    nodes_before: int
    workaround: str | None
    # Sentences on the optimizers, and then on the releases.
    cause: list[str]
    # How the reference runs it.
    standard: str
    has_real_values: bool = False
    printed: str = ""
    needs: Needs = field(default_factory=Needs)

    @property
    def old_build(self) -> Build | None:
        """The old side's build, where the script must be told of it."""
        old, new = (each.launch.build for each in (self.sides.old, self.sides.new))
        return old if self.metric and old != new else None


def require_room(folder: Path, model: Path | None, names: Iterable[str] = _ALWAYS_WRITTEN) -> list[Path]:
    """Returns the files of an earlier report that nobody has changed. No other file may be in the way."""
    require_folder(folder)
    try:
        listed = dict(json.loads((folder / MANIFEST).read_bytes()))
    except (OSError, ValueError, TypeError):
        listed = {}
    files = [each for each in folder.glob("*") if each.name in listed and each.is_file()]
    ours = [
        each
        for each in files
        if listed[each.name] == _hash(each) and not (model and model.exists() and each.samefile(model))
    ]
    for name in names:
        if os.path.lexists(folder / name) and folder / name not in ours:
            raise InputError(f"{folder} holds {name}, which would be replaced. Name another folder.")
    return ours


def publish(draft: Path, folder: Path, model: Path | None) -> None:
    hashes = {each.name: _hash(each) for each in draft.iterdir()}
    for earlier in require_room(folder, model, hashes):
        earlier.unlink()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MANIFEST).write_text(json.dumps(hashes))
    for name in hashes:
        shutil.copyfile(draft / name, folder / name)


def _hash(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def write_case(finding: Finding, folder: Path) -> None:
    """Writes all but the text, which quotes what the script prints."""
    cut, seen, sides, metric = finding.cut, finding.seen, finding.sides, finding.metric
    cut.save(folder / "model.onnx")
    if cut.is_free and (sides.old.pins or sides.new.pins):
        cut.pinned().save(folder / "model-pinned.onnx")
    np.savez(folder / "inputs.npz", allow_pickle=False, **cut.feed)
    if seen.kind == "wrong":
        np.savez(folder / "expected.npz", allow_pickle=False, **seen.expected)
    # Printing takes as long as the weights are large.
    is_small = sum(cut.values[name].size for name in cut.constants.intersection(cut.leaves)) < MAX_TEXT_CHARS
    if is_small and len(text := onnx.printer.to_text(cut.model())) <= MAX_TEXT_CHARS:
        (folder / "model.onnxtxt").write_text(text + "\n", encoding="utf-8")
    needs = finding.needs = Needs()
    ratio = metric.floored(seen.new) / metric.floored(seen.old) if metric else 1
    script = render(
        "repro.py",
        kind=seen.kind,
        metric=metric,
        old=side_of(sides.old, cut.is_free, needs) if metric else None,
        new=side_of(sides.new, cut.is_free, needs),
        needs=needs,
        culprits=[*sides.culprits],
        has_old_build=finding.old_build is not None,
        tolerance=seen.tolerance,
        repeats=finding.repeats,
        timeout=sides.new.launch.timeout,
        turns=11 if ratio < CLOSE_RATIO else 5,
        recorded=float(f"{seen.old:.4g}"),
        least_ratio=round(min(math.sqrt(ratio), 2), 3),
        label="A call" if metric is RATE else metric and metric.label.capitalize(),
        unit="ms" if metric is RATE else metric and metric.unit,
    )
    for name, source in {"repro.py": script, **needs.sources}.items():
        (folder / name).write_text(source, encoding="utf-8")


def write_text(finding: Finding, folder: Path) -> None:
    cut, machine = finding.cut, finding.machine
    old, new = (
        _described(*pair)
        for pair in zip(finding.runtimes, (finding.sides.old, finding.sides.new), strict=True)
    )
    installs = _requirement(finding.runtimes[1], finding.sides.new)
    commands = [*[f"pip install numpy {installs}"] * bool(installs), "python repro.py"]
    if finding.old_build and (earlier := _requirement(finding.runtimes[0], finding.sides.old)):
        commands[-1:] = [
            f"python -m venv old && old/bin/pip install numpy {earlier}",
            "python repro.py --old old/bin/python",
        ]
    elif finding.old_build:
        commands[-1] += " --old PYTHON_OF_THE_OLD_BUILD"
    values = (
        "The weights and inputs are the real ones where the fault needs them."
        if finding.has_real_values
        else "Its weights and inputs are seeded, apart from shapes and single numbers."
    )
    graph = _graph_text(cut)
    report = render(
        "report.md",
        title=title_of(finding),
        what=_what_happens(finding, old, new),
        printed=_fenced_safely(finding.printed),
        commands=commands,
        needs=finding.needs,
        graph_sentence=f"`model.onnx` has {_nodes(len(cut.steps))}. {values}",
        graph=_fenced_safely(graph, 10 * MAX_PRINTED_LINES) if len(graph) <= MAX_TEXT_CHARS else None,
        cause=finding.cause,
        workaround=finding.workaround,
        versions={
            **({"Old": old} if finding.metric or finding.runtimes[0] != finding.runtimes[1] else {}),
            "With the fault": new,
            "CPU": ", ".join(filter(None, [machine.cpu, " ".join(machine.instruction_sets)])),
            "System": platform_of(machine),
        },
    )
    (folder / "report.md").write_text(report, encoding="utf-8")


def title_of(finding: Finding) -> str:
    ops = [*dict.fromkeys(node.op_type for step in finding.cut.steps for node in nested(step.node))]
    named = ", ".join(_word(op) for op in ops[:OPS_IN_TITLE]) + ", …" * (len(ops) > OPS_IN_TITLE)
    seen, metric = finding.seen, finding.metric
    if metric:
        ratio = metric.floored(seen.new) / metric.floored(seen.old)
        what = (
            f"takes {ratio:.2g} times as long"
            if metric is RATE
            else f"has {ratio:.2g} times the {metric.label}"
        )
    else:
        what = "gives wrong results" if seen.error is None else _failure(seen)
    blamed = f", through {' and '.join(finding.sides.culprits)}" * bool(finding.sides.culprits)
    # What comes before the runtime may be at fault, and the title must not blame the runtime for it.
    variant, where = finding.sides.new.launch.variant, f"in {_word(finding.runtimes[1])}"
    if variant.own_passes and finding.sides.culprits:
        where = "after Fusewatch's passes"
    elif variant.transform and not finding.sides.culprits:
        where = "after the transform"
    return f"A graph of {named} {what} {where}{blamed}"


def _failure(seen: Sighting) -> str:
    assert seen.error is not None
    step = "run" if seen.error.command.startswith("run") else "load"
    return {"crash": "crashes", "timeout": "hangs"}.get(seen.error.kind, f"fails to {step}")


def _what_happens(finding: Finding, old: str, new: str) -> str:
    if finding.metric:
        worse = "is slower" if finding.metric is RATE else f"is worse in {finding.metric.label}"
        return f"The model below {worse} with {new} than with {old}. The two were measured in turns."
    if finding.seen.error:
        return f"The model below {_failure(finding.seen)} with {new}. It runs {finding.standard}."
    when = "Some calls of the model below give" if finding.repeats else "The model below gives"
    return f"{when} wrong results with {new}. The expected ones are those {finding.standard}."


def _described(runtime: str, setup: Setup) -> str:
    variant, threads = setup.launch.variant, len(setup.launch.cores)
    transform = (
        variant.transform
        if isinstance(variant.transform, str) and variant.transform in TRANSFORMS
        else "the transform"
    )
    parts = [
        *[f"optimisation {variant.optimization}"] * (variant.optimization != "all"),
        *[variant.provider] * (variant.provider != "CPUExecutionProvider"),
        *[f"after {transform}"] * bool(variant.transform),
        *["Fusewatch's passes"] * variant.own_passes,
        f"{threads} thread{'s' * (threads > 1)}",
    ]
    commit = setup.launch.build.commit
    return f"{_word(runtime)}{f' at commit {commit[:12]}' if commit else ''} ({', '.join(map(_word, parts))})"


def _requirement(runtime: str, setup: Setup) -> str | None:
    """Returns what pip installs the side from, if it is a published release."""
    launch, found = setup.launch, re.fullmatch(r"(onnxruntime|openvino) ([\d.]+)", runtime)
    if not found or launch.build.commit or launch.variant.provider != "CPUExecutionProvider":
        return None
    is_old = found[1] == "onnxruntime" and [*map(int, found[2].split(".")[:2])] < [1, 19]
    return (
        f"{found[1]}=={found[2]}"
        + ' "numpy<2"' * is_old
        + " onnxslim" * (launch.variant.transform == "onnxslim")
    )


def _graph_text(cut: Cut) -> str:
    """Larger constants stand among the inputs, so that the graph can be read."""
    large = {name for name in cut.leaves if cut.values[name].size > MAX_SHAPE_ELEMENTS}
    return str(onnx.printer.to_text(replace(cut, constants=cut.constants - large).model()))


def _nodes(count: int) -> str:
    return f"{count:,} node{'s' * (count != 1)}"


def _word(text: str) -> str:
    """Keeps a name from acting in Markdown."""
    return re.sub(r"[^\w .,+'-]", "?", text)[:100]


def _fenced_safely(text: str, lines: int = MAX_PRINTED_LINES) -> str:
    kept = (line[:MAX_LINE_CHARS] for line in text.splitlines()[-lines:])
    return "\n".join("".join(each for each in line if each.isprintable()) for line in kept).replace(
        "```", "'''"
    )

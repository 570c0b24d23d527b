"""The plans of `run` and `compare`, and the rows that only a model's inputs can tell: sizes and phases."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NoReturn

from fusewatch.db.errors import InputError
from fusewatch.runner.builds.build import Build
from fusewatch.runner.builds.git import repository_root
from fusewatch.runner.builds.resolve import check_build_name, open_build
from fusewatch.runner.config.fields import suggest
from fusewatch.runner.config.schema import Threads, find_variant
from fusewatch.runner.measure.plan import (
    Dims,
    Plan,
    PlannedRow,
    Request,
    Side,
    pair_cases,
    pinned_name,
    row_between_builds,
)
from fusewatch.runner.prepare.client import Preparer
from fusewatch.runner.prepare.prepared import Outline
from fusewatch.runner.processes.child import ChildError
from fusewatch.runner.processes.folders import scratch_folder
from fusewatch.runner.zoo.cases import (
    Case,
    CommandSource,
    FileSource,
    HubSource,
    at_sizes,
    names_a_model,
    relocated,
    require_files,
)
from fusewatch.runner.zoo.fetching import DownloadError
from fusewatch.runner.zoo.selection import Selection


@contextmanager
def plan_variants(request: Request, variant_names: Sequence[str] | None, build_name: str) -> Iterator[Plan]:
    config = request.config()
    names = config.variants if variant_names is None else variant_names
    variants = [find_variant(name, config) for name in names]
    if len(variants) < 2:
        raise InputError(
            "Name two variants or more, such as unfused,fused: each is measured against the first."
        )
    if len(set(names[1:])) < len(names[1:]):
        raise InputError(f"A variant is named twice in {','.join(names)}.")
    cases = request.selection.cases()
    if not build_name.startswith("git:"):
        require_files(cases)
    with open_build(build_name, config) as build:
        root = repository_root()
        cases = [relocated(case, root, build.checkout) or _refuse_absent(case, build) for case in cases]
        build_flag = [] if build.name == "current" else ["--build", pinned_name(build)]
        rows = [
            PlannedRow(
                case,
                Side(build, variants[0], case),
                Side(build, variant, case),
                "variants",
                request.command_for(case, "run", "--variants", f"{names[0]},{variant.name}", *build_flag),
                request.arguments_for(case),
            )
            for case in cases
            for variant in variants[1:]
        ]
        yield Plan("run", rows, config, request.selection.zoo_name, dims=request.dims)


def _refuse_absent(case: Case, build: Build) -> NoReturn:
    what = f"folder {case.source.folder}" if isinstance(case.source, CommandSource) else f"file {case.source}"
    raise InputError(f"{case.name}: {build.name} has no {what}.")


@contextmanager
def plan_comparison(
    request: Request, old: str, new: str, variant_name: str, build_name: str
) -> Iterator[Plan]:
    """Plans two builds against each other, or two model files, which both run on `build_name`."""
    config = request.config()
    variant = find_variant(variant_name, config)
    variant_flag = [] if variant.name == "fused" else ["--variant", variant.name]
    old_is_model, new_is_model = (names_a_model(side.rpartition("=")[2]) for side in (old, new))
    if old_is_model != new_is_model:
        raise InputError("--old and --new are two builds or two model files, not one of each.")
    if new_is_model:
        models = _model_pairs(request.selection, old, new)
        with open_build(build_name, config) as build:
            build_flag = [] if build.name == "current" else ["--build", build.name]
            command = request.command("compare", "--old", old, "--new", new, *variant_flag, *build_flag)
            rows = [
                PlannedRow(
                    after,
                    Side(build, variant, before),
                    Side(build, variant, after),
                    "models",
                    command,
                    request.arguments_with("--old", old, "--new", new),
                )
                for before, after in models
            ]
            note = f"The old model is {old}, and the new one {new}."
            yield Plan("compare", rows, config, notes=(note,), dims=request.dims)
        return
    if build_name != "current":
        raise InputError("--build goes with two model files. Here --old and --new name the builds.")
    check_build_name(old)
    check_build_name(new)
    cases = request.selection.cases()
    if not (old.startswith("git:") or new.startswith("git:")):
        require_files(cases)
    with open_build(old, config) as old_build, open_build(new, config) as new_build:
        sides = ["--old", pinned_name(old_build), "--new", pinned_name(new_build), *variant_flag]
        pairs = pair_cases(
            cases, *(_listed_by(build, request.selection, cases) for build in (old_build, new_build))
        )
        if not pairs:
            raise InputError("Neither side has any of these models. Are they committed?")
        rows = [
            row_between_builds(
                pair,
                variant,
                old_build,
                new_build,
                request.command_for(pair.case, "compare", *sides),
                request.arguments_for(pair.case),
            )
            for pair in pairs
        ]
        yield Plan("compare", rows, config, request.selection.zoo_name, dims=request.dims)


def _model_pairs(selection: Selection, old: str, new: str) -> list[tuple[Case, Case]]:
    """Returns the cases of two model files, both fed as the configuration feeds either of them."""
    if selection.models or selection.zoo:
        raise InputError("Two model files make one row, so they take no MODEL or --zoo.")
    before, after = (Selection([side], folder=selection.folder).cases()[0] for side in (old, new))
    require_files([before, after])
    configured = selection.configured_cases
    settings = [case for side in (after, before) for case in configured if _same_model(case, side)]
    templates = [case for case in settings if case.model_name == settings[0].model_name] or [after]
    return [
        (
            dataclasses.replace(template, name=after.model_name + template.suffix, source=before.source),
            dataclasses.replace(template, name=after.model_name + template.suffix, source=after.source),
        )
        for template in templates
    ]


def _same_model(one: Case, other: Case) -> bool:
    if isinstance(one.source, FileSource) and isinstance(other.source, FileSource):
        return one.source.path.resolve() == other.source.path.resolve()
    return one.source == other.source


def _listed_by(build: Build, selection: Selection, ours: list[Case]) -> tuple[Build, list[Case]]:
    root = repository_root()
    listed = selection.listed_in(root, build.checkout) if root and build.checkout else None
    return build, ours if listed is None else listed


def sized_rows(
    rows: Sequence[PlannedRow], dims: Dims, preparer: Preparer, threads: Sequence[Threads] = (1,)
) -> list[PlannedRow]:
    """Expands the rows by `dims`, a decoder's phases and `threads`. Sized rows stay as they are."""
    if all(row.is_sized for row in rows):
        return list(rows)
    sized: dict[str, PlannedRow] = {}
    free: set[str] = set()
    all_read = True
    for _, group in itertools.groupby(rows, key=lambda row: row.case.key):
        of_case = list(group)
        model = of_case[0].old.case or of_case[0].new.case or of_case[0].case
        outline = _outline(model, preparer) if dims and not of_case[0].is_benchmark else Outline()
        all_read &= outline is not None
        free.update(outline.sizes if outline else ())
        for case in _at_flagged_sizes(of_case[0].case, dims, outline or Outline()):
            is_decoder = _has_phases(_like(model, case), preparer)
            phases = (case.in_phase("prefill"), case.in_phase("decode")) if is_decoder else (case,)
            for each in (one.with_threads(count) for one in phases for count in (None, *threads[1:])):
                for row in of_case:
                    old, new = (_side_like(side, each) for side in (row.old, row.new))
                    resized = dataclasses.replace(row, case=each, old=old, new=new, is_sized=True)
                    # A flag makes one case of those that differed only in its dimension.
                    if sized.setdefault(resized.id, resized).case.model_name != each.model_name:
                        raise InputError(f"Two cases are named {each.name!r}. Rename one of the models.")
    for dim in dims.keys() - free if all_read else ():
        raise InputError(
            f"--dim names {dim!r}, which is no free dimension here. {suggest(dim, sorted(free))}"
        )
    return list(sized.values())


def _at_flagged_sizes(case: Case, dims: Dims, outline: Outline) -> list[Case]:
    batches = [size for dim in outline.batch_dims for size in dims.get(dim, ())]
    if 0 in batches:
        raise InputError("--dim cannot make a batch of 0.")
    cases = [_at_batch(case, size, outline) for size in dict.fromkeys(batches)] or [case]
    others: Mapping[str, Sequence[int]] = {
        dim: sizes for dim, sizes in dims.items() if dim in outline.sizes and dim not in outline.batch_dims
    }
    return at_sizes(cases, others) if others else cases


def _at_batch(case: Case, size: int, outline: Outline) -> Case:
    sized = case.with_sizes({dim: size for dim in outline.batch_dims if dim in case.settings.dims}, ())
    return dataclasses.replace(sized, batch=size)


def _has_phases(case: Case, preparer: Preparer) -> bool:
    # Our own models have no decoder that takes both a prompt and a cache.
    outline = _outline(case, preparer) if isinstance(case.source, FileSource | HubSource) else None
    return outline is not None and outline.has_phases


def _outline(case: Case, preparer: Preparer) -> Outline | None:
    """Reads a model's outline. Returns None for a model that cannot be read, whose row will say why."""
    try:
        with scratch_folder() as folder:
            return preparer.outline(case, folder)
    except (ChildError, DownloadError):
        return None


def _side_like(side: Side, sized: Case) -> Side:
    return dataclasses.replace(side, case=side.case and _like(side.case, sized))


def _like(own: Case, sized: Case) -> Case:
    """Returns the sized case with a side's own files."""
    settings = own.settings.model_copy(update={"dims": sized.settings.dims})
    return dataclasses.replace(sized, source=own.source, settings=settings)

"""The plan of `compare`: two builds, or two model files, in one variant."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager

from fusewatch.db.errors import InputError
from fusewatch.runner.builds.build import Build
from fusewatch.runner.builds.git import repository_root
from fusewatch.runner.builds.resolve import check_build_name, open_build
from fusewatch.runner.config.variants import find_variant
from fusewatch.runner.measure.case_pairs import pair_cases, row_between_builds
from fusewatch.runner.measure.plan import Plan, PlannedRow, Side, pinned_name
from fusewatch.runner.measure.request import Request
from fusewatch.runner.zoo.cases import Case, require_files
from fusewatch.runner.zoo.selection import Selection
from fusewatch.runner.zoo.sources import FileSource, names_a_model


@contextmanager
def plan_comparison(
    request: Request, old: str, new: str, variant_name: str, build_name: str
) -> Iterator[Plan]:
    """`build_name` runs both sides where they are model files."""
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
                    after, Side(build, variant, before), Side(build, variant, after), "models", command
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
                pair, variant, old_build, new_build, request.command_for(pair.case, "compare", *sides)
            )
            for pair in pairs
        ]
        yield Plan("compare", rows, config, request.selection.zoo_name, dims=request.dims)


def _model_pairs(selection: Selection, old: str, new: str) -> list[tuple[Case, Case]]:
    """Both files are fed as the configuration feeds either of them."""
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

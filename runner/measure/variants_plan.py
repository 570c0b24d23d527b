"""The plan of `run`: each variant against the first, on one build."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

from fusewatch.db.errors import InputError
from fusewatch.runner.builds.build import Build
from fusewatch.runner.builds.git import repository_root
from fusewatch.runner.builds.resolve import open_build
from fusewatch.runner.config.variants import find_variant
from fusewatch.runner.measure.plan import Plan, PlannedRow, Side, pinned_name
from fusewatch.runner.measure.request import Request
from fusewatch.runner.zoo.cases import Case, require_files
from fusewatch.runner.zoo.per_side import relocated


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
            )
            for case in cases
            for variant in variants[1:]
        ]
        yield Plan("run", rows, config, request.selection.zoo_name, dims=request.dims)


def _refuse_absent(case: Case, build: Build) -> NoReturn:
    raise InputError(f"{case.name}: {build.name} has no file {case.source}.")

"""The plan of `explain`: that of `run` or of `compare`, for the cases that are named."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fusewatch.db.errors import InputError
from fusewatch.runner.measure.compare_plan import plan_comparison
from fusewatch.runner.measure.plan import Plan
from fusewatch.runner.measure.request import Request
from fusewatch.runner.measure.variants_plan import plan_variants
from fusewatch.runner.zoo.sources import names_a_model


@contextmanager
def plan_explanation(
    request: Request,
    variants: Sequence[str] | None,
    build: str,
    old: str | None,
    new: str | None,
    variant: str,
) -> Iterator[Plan]:
    selection = request.selection
    if not (selection.models or selection.zoo or selection.pattern or (new and names_a_model(new))):
        raise InputError("Name the MODEL to explain, or choose cases with --zoo or -k.")
    if old and new and variants is None:
        planning = plan_comparison(request, old, new, variant, build)
    elif old or new:
        raise InputError("Give both --old and --new, with one --variant; or give --variants A,B.")
    else:
        planning = plan_variants(request, variants or ["unfused", variant], build)
    with planning as plan:
        yield dataclasses.replace(plan, kind="explain")

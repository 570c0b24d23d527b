"""Whether a row's sides are the same bytes: in what they start from, or in what they end up running."""

from fusewatch.runner.measure.plan import PlannedRow
from fusewatch.runner.measure.sides import Attempt

_OF_OPTIMIZERS = {"optimization", "disabled_optimizers", "fold_constants"}


def have_one_source(old: Attempt, new: Attempt) -> bool:
    """Says whether both sides ran the very same code on the very same model and inputs."""
    return _have_one_runtime(old, new) and _have_one_model(old, new) and _code_of(old) == _code_of(new)


def have_one_transform(old: Attempt, new: Attempt) -> bool:
    """Says whether the very same code made the same model of the same model."""
    if not (old.derived and new.derived and old.side.variant == new.side.variant):
        return False
    # Our passes start from the runtime's own.
    is_alike = _have_one_runtime(old, new) if new.side.variant.settings.own_passes else _start_alike(old, new)
    made_the_same = _code_of(old) == _code_of(new) and old.derived.digests == new.derived.digests
    return is_alike and _have_one_model(old, new) and made_the_same


def are_identical(row: PlannedRow, old: Attempt, new: Attempt) -> bool:
    """Says whether a pull request leaves the calls of the two sides nothing to differ in."""
    return may_be_identical(row, old, new) and _have_one_runtime(old, new)


def may_be_identical(row: PlannedRow, old: Attempt, new: Attempt) -> bool:
    """Says whether all is the same that can be told before the sides have run."""
    settings = new.side.variant.settings
    # A user's own native or lazy code may read a changed file without our seeing it.
    is_all_seen = settings.is_onnx_runtime and not (settings.custom_op_libraries or settings.provider_plugin)
    if not (row.skips_identical and (is_all_seen or row.changes_only_prose)) or not (
        old.launch and new.launch
    ):
        return False
    if old.derived and new.derived:
        return _inputs_of(old) == _inputs_of(new) and old.derived.digests == new.derived.digests
    return _have_one_model(old, new)


def run_one_ort_graph(row: PlannedRow, old: Attempt, new: Attempt) -> bool:
    """Says whether two variants differ only in optimizers, which found nothing left to do in a .ort file."""
    if not (row.between == "variants" and row.case.is_ort and old.census and new.census):
        return False
    before, after = (side.side.variant.settings.model_dump(exclude=_OF_OPTIMIZERS) for side in (old, new))
    return before == after and old.census.graph_id == new.census.graph_id


def _have_one_runtime(old: Attempt, new: Attempt) -> bool:
    if not (old.ready and new.ready and old.ready.probe.files_used):
        return False
    return _start_alike(old, new) and old.ready.probe.files_used == new.ready.probe.files_used


def _start_alike(old: Attempt, new: Attempt) -> bool:
    """The digests leave out the interpreter and its library."""
    before, after = old.side.build, new.side.build
    return before.python.resolve() == after.python.resolve() and before.environment == after.environment


def _have_one_model(old: Attempt, new: Attempt) -> bool:
    read_alike = old.model.files_used == new.model.files_used
    return old.model.is_same_model(new.model) and read_alike and _inputs_of(old) == _inputs_of(new)


def _inputs_of(side: Attempt) -> tuple[str, bool]:
    return side.model.checks[0].digest, side.is_pinned


def _code_of(side: Attempt) -> dict[str, str]:
    return side.derived.files_used if side.derived else {}

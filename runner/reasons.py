"""What changed in the compiled graph, and where the time went, in sentences. Pure functions."""

from collections.abc import Mapping

from fusewatch.db.document import Comparison
from fusewatch.db.document.comparison import BETWEEN_OPS

MAX_OPS_NAMED = 8
MAX_TIMES_NAMED = 3
# Op types are named until they make up this share of the time that moved in their direction.
SHARE_TO_NAME = 0.8
# Below this share of the measured change, the profile is said not to show it.
SHARE_TO_BELIEVE = 0.3
# A profile has few calls, but noise does not make an op take this many times as long.
CLEARLY_SLOWER = 1.5
# Ops that hold this share of a loss must be changed by any cure for it.
SHARE_TO_HOLD = 0.6


def changes_by_op(old: Mapping[str, float], new: Mapping[str, float]) -> dict[str, float]:
    """Every op of either side, the largest change first."""
    changes = {op: new.get(op, 0) - old.get(op, 0) for op in sorted(old.keys() | new.keys())}
    return dict(sorted(changes.items(), key=lambda each: -abs(each[1])))


def duration(ms: float | None) -> str:
    if not ms:
        return "-" if ms is None else "0"
    size = abs(ms)
    value, unit = (1e3 * ms, "µs") if size < 1 else (ms, "ms") if size < 1e3 else (ms / 1e3, "s")
    return f"{value:#.3g}".removesuffix(".") + f" {unit}" if abs(value) < 999 else f"{value:,.0f} {unit}"


def reasons_for(row: Comparison) -> list[str]:
    return [reason for reason in (graph_change(row), time_change(row)) if reason]


def graph_change(row: Comparison) -> str | None:
    if row.ops_old is None or row.ops_new is None:
        return None
    changes = _changes(row.ops_old, row.ops_new)
    if changes:
        named = [f"{op} {row.ops_old.get(op, 0)} → {row.ops_new.get(op, 0)}" for op in changes]
        more = f", and {len(named) - MAX_OPS_NAMED} more" if len(named) > MAX_OPS_NAMED else ""
        return f"The compiled graph changed: {', '.join(named[:MAX_OPS_NAMED])}{more}."
    if not (row.old.graph_id and row.new.graph_id):
        return "The compiled graph has the same op counts."
    if row.old.graph_id != row.new.graph_id:
        return "The compiled graph has the same op counts, but other attributes, shapes or wiring."
    if row.old.model_id != row.new.model_id or row.between == "models" or row.old.commit != row.new.commit:
        return "The compiled graph is identical, the values of its weights aside."
    return "The compiled graph is identical."


def time_change(row: Comparison) -> str | None:
    old, new = row.old.op_times_ms, row.new.op_times_ms
    if (measured_ms := _profiled_loss_ms(row)) is None:
        return None
    changes = _changes(old, new)
    if row.speed not in ("slower", "faster"):
        return (
            f"Time per call by op: {_listed(list(changes)[:MAX_TIMES_NAMED], old, new)}." if changes else None
        )
    direction = 1 if measured_ms > 0 else -1
    along = {op: abs(change) for op, change in changes.items() if change * direction > 0}
    against = {op: abs(change) for op, change in changes.items() if change * direction < 0}
    if sum(along.values()) < SHARE_TO_BELIEVE * abs(measured_ms):
        return (
            f"No op accounts for the {duration(abs(measured_ms))} per call: "
            "the change is between the kernels, or too small for the profiler."
        )
    words = ("more", "less")[::direction]
    sentence = (
        f"A call takes {duration(abs(measured_ms))} {words[0]}, in {_listed(_largest(along), old, new)}"
    )
    if sum(against.values()) > 0.2 * sum(along.values()):
        sentence += f"; against {words[1]} in {_listed(_largest(against), old, new)}"
    return f"{sentence}."


def slowed_ops(row: Comparison) -> list[str]:
    """The op types that clearly hold a slower row's loss, or none if the profile leaves doubt."""
    old, new = row.old.op_times_ms, row.new.op_times_ms
    if (measured_ms := _profiled_loss_ms(row)) is None:
        return []
    changes = _changes(old, new)
    lost = {op: change for op, change in changes.items() if new.get(op, 0) > CLEARLY_SLOWER * old.get(op, 0)}
    ops = _largest(lost)
    # The profile's own total counts too, since its overhead on short ops can exceed the real loss.
    loss_ms = max(measured_ms, sum(changes.values()))
    return ops if sum(map(lost.__getitem__, ops)) >= SHARE_TO_HOLD * loss_ms else []


def _profiled_loss_ms(row: Comparison) -> float | None:
    """The measured time that a call lost, where both sides also have a profile."""
    if not (row.old.op_times_ms and row.new.op_times_ms and row.rate_old and row.rate_new):
        return None
    return 1e3 * (row.batch or 1) * (1 / row.rate_new - 1 / row.rate_old)


def _changes(old: Mapping[str, float], new: Mapping[str, float]) -> dict[str, float]:
    return {op: change for op, change in changes_by_op(old, new).items() if change and op != BETWEEN_OPS}


def _largest(sizes: Mapping[str, float]) -> list[str]:
    named: list[str] = []
    for op in list(sizes)[:MAX_TIMES_NAMED]:
        if sum(map(sizes.__getitem__, named)) < SHARE_TO_NAME * sum(sizes.values()):
            named.append(op)
    return named


def _listed(ops: list[str], old: Mapping[str, float], new: Mapping[str, float]) -> str:
    return ", ".join(f"{op} ({duration(old.get(op, 0))} → {duration(new.get(op, 0))})" for op in ops)

"""What changed in the compiled graph, and where the time went, in sentences. Pure functions."""

import itertools
from collections.abc import Iterable, Mapping

from fusewatch.db.document import Comparison
from fusewatch.db.document.comparison import BETWEEN_OPS
from fusewatch.db.document.regions import Region

MAX_OPS_NAMED = 8
MAX_OPS_IN_REGION = 5
MAX_TIMES_NAMED = 3
# Op types are named until they make up this share of the time that moved in their direction.
SHARE_TO_NAME = 0.8
# Below this share of the measured change, the profile is said not to show it.
SHARE_TO_BELIEVE = 0.3
# What moved the other way is named from this share on.
SHARE_AGAINST = 0.2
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
    causes = region_changes(row)
    return [*causes, *filter(None, [None if causes else time_change(row), graph_change(row)])]


def compiler_remarks(old: list[str], new: list[str]) -> list[str]:
    """Tells of each side's graph breaks and recompilations."""
    return [
        *(f"{'Both sides have' if each in old else 'The new side has'} {each}." for each in new),
        *(f"The old side has {each}." for each in old if each not in new),
    ]


def region_changes(row: Comparison) -> list[str]:
    """Leads with the largest net change, in which each new op is set against those that it replaced."""
    measured_ms = _profiled_loss_ms(row)
    if measured_ms is None or row.speed not in ("slower", "faster"):
        return []
    along = [region for region in row.regions if region.change_ms * measured_ms > 0]
    if sum(region.change_ms for region in along) / (measured_ms or 1) < SHARE_TO_BELIEVE:
        return []
    named: list[Region] = []
    for region in along[:MAX_TIMES_NAMED]:
        if sum(each.change_ms for each in named) / measured_ms < SHARE_TO_NAME:
            named.append(region)
    against = (region for region in row.regions if region.change_ms / measured_ms < -SHARE_AGAINST)
    whole = f"In all, a call takes {duration(abs(measured_ms))} {'more' if measured_ms > 0 else 'less'}."
    return [*map(region_sentence, [*named, *itertools.islice(against, 1)]), whole]


def region_sentence(region: Region) -> str:
    old, new = region.old.ops, region.new.ops
    places, subject = f" in {region.places:,} places" * (region.places > 1), [*new]
    if not region.is_rewritten:
        opening = f"{_and(subject)} "
    elif not new:
        opening, subject = f"{_counted(old)} went away{places}, which ", ["it"]
    elif not old:
        opening, subject = f"{_counted(new)} came in{places}, which ", ["it"]
    elif old == new:
        opening = f"{_and(subject)} got other attributes or inputs{places}, and "
    else:
        names = _counted if old.keys() == new.keys() else _and
        opening = f"{names(new)} replaced {names(old)}{places}, and "
    if region.old.ms is None or region.new.ms is None:
        return f"{opening.removesuffix(', and ').removesuffix(', which ').strip()}."
    change = f"{duration(abs(region.change_ms))} {'more' if region.change_ms > 0 else 'less'}"
    change = change if region.change_ms else "as long"
    times = f"({duration(region.old.ms)} → {duration(region.new.ms)})"
    return f"{opening}take{'s' * (len(subject) == 1)} {change}{places * (not region.is_rewritten)} {times}."


def _counted(ops: Mapping[str, int]) -> str:
    return _and(f"{op} × {count:,}" if count > 1 else op for op, count in ops.items())


def _and(names: Iterable[str]) -> str:
    ops = [*names]
    if len(ops) > MAX_OPS_IN_REGION:
        ops = [*ops[: MAX_OPS_IN_REGION - 1], f"{len(ops) - MAX_OPS_IN_REGION + 1:,} more kinds of op"]
    return " and ".join(filter(None, [", ".join(ops[:-1]), *ops[-1:]]))


def graph_change(row: Comparison) -> str | None:
    if row.ops_old is None or row.ops_new is None:
        return None
    changes = _changes(row.ops_old, row.ops_new)
    if changes:
        named = [f"{op} {row.ops_old.get(op, 0)} → {row.ops_new.get(op, 0)}" for op in changes]
        more = f", and {len(named) - MAX_OPS_NAMED} more" if len(named) > MAX_OPS_NAMED else ""
        return f"The compiled graph changed: {', '.join(named[:MAX_OPS_NAMED])}{more}."
    if not (row.old.graph_id and row.new.graph_id) or len(row.old.graph_id) != len(row.new.graph_id):
        return "The compiled graph has the same op counts."
    if row.old.graph_id != row.new.graph_id:
        return "The compiled graph has the same op counts, but other attributes, shapes or wiring."
    if not row.identical and (
        row.old.model_id != row.new.model_id or row.between == "models" or row.old.commit != row.new.commit
    ):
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
    if sum(against.values()) > SHARE_AGAINST * sum(along.values()):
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

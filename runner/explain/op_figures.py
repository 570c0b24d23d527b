"""Figures by op type, as sentences and pages both order and write them. Pure functions."""

from collections.abc import Mapping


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

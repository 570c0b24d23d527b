"""Finds the smallest set of optimizers whose disabling cures a fault. Pure: the trials are passed in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

Disabled = frozenset[str]

MAX_TRIALS = 150
# A slowdown costs a timing for each trial, so only this many optimizers are combined.
MAX_SPEED_CULPRITS = 4


class Active(Protocol):
    def __call__(self, disabled: Disabled, besides: Sequence[str] = ()) -> Sequence[str]:
        """Lists the optimizers that still change the graph while some are disabled, the most suspect first.

        Those in `besides` are left out, which spares the trials that would find them.
        """


@dataclass(frozen=True)
class Cure:
    culprits: list[str]
    # Other sets of the same size that were seen to cure it too.
    alternatives: list[list[str]]


def smallest_cure(names: Sequence[str], cures: Callable[[Disabled], bool], active: Active) -> Cure | None:
    """Finds the fewest optimizers to disable for a fault. `names` are all of them, the most suspect first."""
    if not cures(frozenset(names)):
        return None
    minimal = _shrink(frozenset(), names, cures)
    # Nothing can be dropped from that set, but another may be smaller. A cure can always be built by
    # disabling one active optimizer after another, so those are the only sets to try.
    level: list[Disabled] = [frozenset()]
    trials = 0
    for _ in range(max(len(minimal) - 1, 1)):
        level = list(dict.fromkeys(disabled | {name} for disabled in level for name in active(disabled)))
        trials += len(level)
        if trials > MAX_TRIALS:
            break
        if found := [sorted(disabled) for disabled in level if cures(disabled)]:
            return Cure(found[0], found[1:])
    return Cure(sorted(minimal), [])


def fastest_cure(
    gain_of: Callable[[Disabled], float], cures: Callable[[Disabled], bool], active: Active
) -> Cure | None:
    """Finds the optimizers to disable for a slowdown. Disabling all is no cure, since most do help.

    `gain_of` is the share of the lost time that a set wins back. It is rough until `cures`, the real test,
    has measured that set.
    """

    def best_of(options: Sequence[Disabled], gain_before: float) -> Disabled | None:
        for option in sorted(options, key=gain_of, reverse=True):
            if not _is_progress(gain_of(option), gain_before):
                break
            # The best of many rough timings is often luck, and building on it costs as many again.
            if cures(option) or _is_progress(gain_of(option), gain_before):
                return option
        return None

    disabled: Disabled = frozenset()
    while len(disabled) < MAX_SPEED_CULPRITS:
        before = active(disabled)
        options = [disabled | {name} for name in before]
        # Failing those, a second fusion may have taken over from the one that was disabled.
        best = best_of(options, gain_of(disabled)) or best_of(
            [option | {name} for option in options for name in active(option, besides=before)],
            gain_of(disabled),
        )
        if best is None:
            return None
        disabled = best
        if cures(disabled):
            for name in sorted(disabled):
                if len(disabled) > 1 and cures(disabled - {name}):
                    disabled -= {name}
            return _nearest_cure(disabled, cures, active)
    return None


def _nearest_cure(found: Disabled, cures: Callable[[Disabled], bool], active: Active) -> Cure:
    """Follows a cure to the optimizer that is itself slow, and keeps those on the way as alternatives.

    An optimizer that only makes what a slow fusion starts from cures too, and noise may rank it first.
    """
    chain = [found]
    while True:
        disabled = chain[-1]
        swaps = (
            disabled - {name} | {starved}
            for name in sorted(disabled)
            for starved in active(disabled - {name})
            if starved != name and starved not in active(disabled)
        )
        nearer = next((swap for swap in swaps if swap not in chain and cures(swap)), None)
        if nearer is None:
            return Cure(sorted(disabled), [sorted(each) for each in reversed(chain[:-1])])
        chain.append(nearer)


def _is_progress(gain: float, gain_before: float) -> bool:
    return gain - gain_before > 1 / (MAX_SPEED_CULPRITS + 1)


def _shrink(kept: Disabled, names: Sequence[str], cures: Callable[[Disabled], bool]) -> Disabled:
    """Finds the part of `names` that is needed beside `kept`, by halving (Junker's QuickXplain)."""
    if len(names) == 1:
        return frozenset(names)
    first, second = names[: len(names) // 2], names[len(names) // 2 :]
    if cures(kept.union(first)):
        return _shrink(kept, first, cures)
    from_second = _shrink(kept.union(first), second, cures)
    if cures(kept | from_second):
        return from_second
    return from_second | _shrink(kept | from_second, first, cures)

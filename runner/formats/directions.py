"""Which way is good for a quantity, where the user has to say so."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

from fusewatch.db.errors import InputError
from fusewatch.runner.formats.reading import Better
from fusewatch.runner.formats.units import OWN_VALUE, unit_named

# One direction, or one for each name of a case, a metric or a unit.
GivenDirections = Better | Mapping[str, Better] | None
# The name of a direction that was given without one.
BARE = ""
MOST_NAMED = 5


class Directions:
    """Call `of` for each quantity, and `settle` before any answer is relied on."""

    def __init__(self, given: GivenDirections) -> None:
        self._given: Mapping[str, Better] = {BARE: given} if isinstance(given, str) else given or {}
        self._seen = {BARE}
        # By given name, a quantity of each kind that it decided for.
        self._decided: dict[str, dict[str, str]] = {}
        # By given name, a unit that says the opposite.
        self._overruled: dict[str, str] = {}

    def named(self, names: Sequence[str], unit: str) -> Better | None:
        """What was given for one of the quantity's names, or else for its unit."""
        keys = self._keys(*names, unit, unit_named(unit).name)
        return self._given[keys[0]] if keys else None

    def of(
        self, names: Sequence[str], unit: str, label: str = OWN_VALUE, usual: Better | None = None
    ) -> Better | None:
        """`label` tells quantities without a unit apart. `usual` is what the file says of its kind."""
        known = unit_named(unit)
        by_name, by_unit = self._keys(*names), self._keys(unit, known.name)
        if known.better:
            # So errors/s can be turned round. A time cannot, since a case may be called `s`.
            better = self._given[by_unit[0]] if by_unit and known.better == "higher" else known.better
            self._overruled |= {key: unit for key in by_name + by_unit if self._given[key] != better}
            return better
        if usual and not (by_name or by_unit):
            return usual
        key = [*by_name, *by_unit, BARE][0]
        if key in self._given:
            quantity = repr(names[0][:80]) + (f" in {unit[:80]}" if unit else "")
            self._decided.setdefault(key, {}).setdefault(known.name or label, quantity)
        return self._given.get(key)

    def settle(self) -> None:
        for key, kinds in self._decided.items():
            if len(kinds) > 1:
                raise InputError(
                    f"`better` {self._spelt(key)} would decide for unlike quantities: "
                    f"{_listed(kinds.values())}. Give each its own, by the name of its case, metric or unit: "
                    '--better NAME=higher, or in a [[benchmark]] better = { NAME = "higher" }.'
                )
        for key, unit in self._overruled.items():
            if key not in self._decided:
                cure = "Give the entry or row a `better` of its own"
                if unit_named(unit).better == "higher":
                    cure += f", or name the unit: {unit}={self._given[key]}"
                raise InputError(f"`better` {self._spelt(key)} goes against the unit {unit}. {cure}.")

    @property
    def unknown_names(self) -> list[str]:
        return [name for name in self._given if name not in self._seen]

    def _keys(self, *names: str) -> list[str]:
        keys = [name for name in names if name and name in self._given]
        self._seen.update(keys)
        return keys

    def _spelt(self, key: str) -> str:
        return f"{key}={self._given[key]}" if key else self._given[key]


def _listed(quantities: Iterable[str]) -> str:
    first = list(islice(quantities, MOST_NAMED + 1))
    return ", ".join(first[:MOST_NAMED]) + (" and more" if first[MOST_NAMED:] else "")

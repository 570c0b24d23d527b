"""How far figures differ between runs of one thing, and the interval that follows. Pure functions."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from fusewatch.db.document import Comparison

RUNS_TO_LEARN_FROM = 8
LEAST_DRIFT_SD = 0.005
# The median absolute value of a normal variable, in standard deviations.
_MEDIAN_ABSOLUTE = 0.6745


class Drift(NamedTuple):
    """The standard deviation of the logarithm's move between two runs, and its degrees of freedom."""

    sd: float
    freedom: float = math.inf


# On a shared VM, until history says better. A ratio is left with the bias of each pair of processes.
DEFAULT_RATE_DRIFT = Drift(0.06)
DEFAULT_RATIO_DRIFT = Drift(0.01)

# By case, batch and variant.
Drifts = dict[tuple[str, int, str], Drift]


def learn_drifts(history: pd.DataFrame) -> tuple[Drifts, Drifts]:
    """Of rates, and of ratios to one yardstick. A few real steps move neither."""
    return _drifts(history, "rate", ["series"]), _drifts(history, "ratio", ["series", "yardstick"])


def _drifts(history: pd.DataFrame, figure: str, spell: list[str]) -> Drifts:
    known = history[history[figure].between(0, math.inf, inclusive="neither")]
    moves = known.assign(level=np.log(known[figure])).groupby(spell)["level"].diff().abs()
    learnt = moves.groupby(known.series).agg(["median", "count"])
    learnt = learnt.join(known.drop_duplicates("series").set_index("series")[["case", "batch", "variant"]])
    # Of namesakes the noisiest comes last, and stays.
    learnt = learnt[learnt["count"] >= RUNS_TO_LEARN_FROM - 1].sort_values("median")
    return {
        # A median of overlapping differences is worth about a third as many independent values.
        (case, batch, variant): Drift(max(move / _MEDIAN_ABSOLUTE, LEAST_DRIFT_SD), count / 3)
        for move, count, case, batch, variant in learnt.itertuples(index=False)
    }


def rate_variance(round_rates: Sequence[float]) -> float | None:
    """Of the logarithm of a result's rate, from its rounds."""
    if len(round_rates) < 2:
        return None
    return float(np.var(np.log(round_rates), ddof=1)) / len(round_rates)


def ratio_variance(row: Comparison) -> float | None:
    """Of the logarithm of a paired row's ratio, read back from its interval."""
    if row.low_pct is None or row.high_pct is None or not -100 < row.low_pct <= row.high_pct:
        return None
    margin = (math.log(100 + row.high_pct) - math.log(100 + row.low_pct)) / 2
    return (margin / float(stdtrit(max(row.rounds - 1, 1), 0.975))) ** 2

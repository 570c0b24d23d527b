"""How much two runs of one case differ by chance."""

import math
from typing import NamedTuple

RUNS_READ, RUNS_TO_LEARN_FROM = 30, 8
LEAST_DRIFT_SD = 0.005


class Drift(NamedTuple):
    """The standard deviation of the logarithm's move between two runs, and its degrees of freedom."""

    sd: float
    freedom: float = math.inf
    why: str = ""


# On a shared VM, until history says better. A ratio is left with the bias of each pair of processes.
DEFAULT_RATE_DRIFT, DEFAULT_RATIO_DRIFT = Drift(0.06), Drift(0.01)
NO_DRIFT = Drift(0)

LEARNT = "The interval allows for the variation between this case's stored runs."
RAISED = "Chance explains the diff, and the threshold is raised to what the two runs rule out."


def learnt_drift(noise: float, runs: int) -> Drift:
    return Drift(max(math.sqrt(2) * noise, LEAST_DRIFT_SD), drift_freedom(runs))


def drift_freedom(runs: int) -> float:
    """Differences between neighbours overlap, and are worth two thirds as many independent ones."""
    return 2 * (runs - 1) / 3

"""Fits shapes to the logarithms of a series, and has no opinion on which changes matter. Pure functions."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

Floats = NDArray[np.float64]

# A running median of 7 follows a new level once four nights have it, and ignores three.
MEDIAN_NIGHTS = 7
SHORTEST_PLATEAU = 3
SHORTEST_RAMP = 18
OUTLIER_SDS = 3.5
# What a further plateau must gain, in squared standard deviations.
PLATEAU_PENALTY = 12.0
# A jump between neighbours of more than this many usual ones is no noise.
LARGEST_NOISE_JUMP = 4.8


@dataclass(frozen=True)
class Plateau:
    start: int
    stop: int
    level: float

    @property
    def nights(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True)
class Ramp:
    """Flat up to the night `knot`, then a straight line to the last night."""

    knot: int
    level: float
    rise: float
    # In units of the noise.
    rise_error: float
    gain: float


def noise_of(logs: Floats) -> float:
    """From the differences between neighbours, of which a step or an outlier spoils only one or two."""
    jumps = np.sort(np.abs(logs[1:] - logs[:-1]))
    if not len(jumps):
        return 0.0
    usual = jumps[jumps <= LARGEST_NOISE_JUMP * jumps[(len(jumps) - 1) // 2]]
    # Large jumps that are this common are the noise: a coarse figure, or one that hops between two levels.
    if len(jumps) - len(usual) > 2 + len(jumps) / 5:
        usual = jumps
    return math.sqrt(usual @ usual / len(usual) / 2)


def median(values: Floats) -> float:
    """Several times quicker than NumPy's on a few values."""
    ordered = np.sort(values)
    return float(ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2


def trailing_median(values: Floats, nights: int, padding: float) -> Floats:
    return ndimage.median_filter(values, nights, mode="constant", cval=padding, origin=nights // 2)


def without_outliers(logs: Floats, noise: float) -> Floats:
    """A night far from the median of its neighbours takes that median."""
    half = MEDIAN_NIGHTS // 2
    usual = ndimage.median_filter(logs, MEDIAN_NIGHTS)
    usual[:half], usual[-half:] = median(logs[: 2 * SHORTEST_PLATEAU - 1]), usual[-half - 1]
    return np.where(np.abs(logs - usual) > OUTLIER_SDS * noise, usual, logs)


def fit_plateaus(logs: Floats, noise: float) -> tuple[list[Plateau], float]:
    """By binary segmentation. Also gives the gain over one level, less the penalties of all but one split."""
    sums = np.concatenate(([0.0], np.cumsum(logs)))
    plateaus, gains, pending = [], [], [(0, len(logs))]
    while pending:
        start, stop = pending.pop()
        nights = stop - start
        level = float(sums[stop] - sums[start]) / nights
        if nights >= 2 * SHORTEST_PLATEAU:
            left = np.arange(SHORTEST_PLATEAU, nights - SHORTEST_PLATEAU + 1)
            excess = sums[start + left] - sums[start] - left * level
            gain = excess**2 / (left * (nights - left)) * (nights / noise**2)
            best = gain.argmax()
            if gain[best] > PLATEAU_PENALTY:
                gains.append(float(gain[best]))
                pending += [(start + int(left[best]), stop), (start, start + int(left[best]))]
                continue
        plateaus.append(Plateau(start, stop, level))
    return plateaus, sum(gains) - PLATEAU_PENALTY * max(len(gains) - 1, 0)


def fit_ramp(logs: Floats, noise: float) -> Ramp | None:
    """By least squares over every knot. Its gain over one level compares with that of the plateaus."""
    nights = len(logs)
    if nights <= SHORTEST_RAMP:
        return None
    mean = float(logs.sum()) / nights
    length = np.arange(SHORTEST_RAMP, nights, dtype=np.float64)
    # Summing twice from the end weights the last `length` nights by 1, 2, ... length.
    product = np.cumsum(np.cumsum(logs[::-1] - mean))[SHORTEST_RAMP - 1 : -1]
    total = length * (length + 1) / 2
    spread = total * (2 * length + 1) / 3 - total**2 / nights
    best = (product**2 / spread).argmax()
    slope = float(product[best] / spread[best])
    return Ramp(
        knot=nights - 1 - int(length[best]),
        level=mean - slope * float(total[best]) / nights,
        rise=slope * float(length[best]),
        rise_error=float(length[best]) / math.sqrt(spread[best]),
        gain=slope * float(product[best]) / noise**2,
    )


def gain_of_slope(logs: Floats, middle: float, nights: int, noise: float) -> float:
    """Of two levels joined by a line of so many nights around `middle`, over one level."""
    shape = np.clip(np.arange(len(logs)) - middle, -nights / 2, nights / 2)
    shape -= shape.sum() / len(shape)
    return float((shape @ logs) ** 2 / (shape @ shape)) / noise**2


def place_step(logs: Floats, before: float, after: float, noise: float) -> int:
    """The first night of the level `after`."""

    def misfit(level: float) -> Floats:
        distance = np.abs(logs - level) / noise
        # A night far from both levels says almost nothing: it only breaks a tie.
        return np.asarray(np.minimum(distance, OUTLIER_SDS) ** 2 / 2 + 0.01 * np.log1p(distance))

    cost = np.cumsum(misfit(before) - misfit(after))[:-1]
    likelihood = np.exp(cost.min() - cost)
    # Among places that are about as likely, one with likely neighbours is least often far off.
    return 1 + int(np.convolve(likelihood, [0.7, 1, 0.7])[1:-1].argmax())

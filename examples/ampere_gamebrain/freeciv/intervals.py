"""Means, with their 95% Student-t intervals."""

import math
import statistics
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate


@dataclass(frozen=True)
class Estimate:
    mean: float
    interval: tuple[float, float] | None  # one value gives none


def estimate(values: Sequence[float]) -> Estimate:
    mean = statistics.fmean(values)
    if len(values) < 2:
        return Estimate(mean, None)
    margin = _critical_t(len(values) - 1) * statistics.stdev(values) / math.sqrt(len(values))
    return Estimate(mean, (mean - margin, mean + margin))


def _critical_t(freedom: int, steps: int = 100_000) -> float:
    """With t = sqrt(freedom) * tan(angle), the density is a power of cos(angle)."""
    step = math.pi / 2 / steps
    areas = list(accumulate(math.cos((n + 0.5) * step) ** (freedom - 1) for n in range(steps)))
    return math.sqrt(freedom) * math.tan((bisect(areas, 0.95 * areas[-1]) + 0.5) * step)

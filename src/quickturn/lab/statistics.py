"""Percentiles and shares with 95% confidence intervals that assume no shape of distribution.

These percentiles describe a distribution, so they interpolate between samples. An objective is
judged by `Objective.evaluate` instead.
"""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

RANKS = (50, 90, 95, 99)
Z_95 = 1.959964
_TAILS = (0.025, 0.975)
_EXACT_UP_TO = 5000  # samples; from here on the normal curve gives the same rank within one
_RESAMPLES = 4000

Bounds: TypeAlias = tuple[float | None, float | None]  # None where there are too few samples


@dataclass(frozen=True)
class Summary:
    """A sample's size, mean, extremes and percentiles."""

    count: int
    mean: float
    min: float
    max: float
    p50: float
    p90: float
    p95: float
    p99: float
    ci95: dict[str, Bounds]  # by the percentile's name


@dataclass(frozen=True)
class Estimate:
    """A value with its confidence interval."""

    value: float
    low: float
    high: float

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0


def summarise(values: ArrayLike) -> Summary | None:
    """Summarise a sample, with intervals from its order statistics. Returns None if it is empty."""
    ordered = np.sort(np.asarray(values, np.float64))
    count = len(ordered)
    if not count:
        return None

    def sample_at(index: int) -> float | None:
        return float(ordered[index]) if 0 <= index < count else None

    intervals = {}
    for rank in RANKS:
        low, high = _bounding_indices(count, rank / 100)
        intervals[f"p{rank}"] = (sample_at(low), sample_at(high))
    p50, p90, p95, p99 = np.percentile(ordered, RANKS).tolist()
    return Summary(
        count=count,
        mean=float(ordered.mean()),
        min=float(ordered[0]),
        max=float(ordered[-1]),
        p50=p50,
        p90=p90,
        p95=p95,
        p99=p99,
        ci95=intervals,
    )


def _bounding_indices(count: int, share: float) -> tuple[int, int]:
    """Return the sorted indices between which the true percentile lies. They may be out of range.

    The number of samples that fall below a true percentile is binomial.
    """
    if count > _EXACT_UP_TO:
        middle = count * share
        margin = Z_95 * math.sqrt(count * share * (1 - share))
        return math.ceil(middle - margin - 0.5) - 1, math.ceil(middle + margin - 0.5)
    below = np.arange(count)
    log_ratios = np.log((count - below) / (below + 1) * share / (1 - share))
    probabilities = np.exp(count * math.log1p(-share) + np.cumsum([0, *log_ratios]))
    low, high = np.searchsorted(probabilities.cumsum(), _TAILS)
    return int(low) - 1, int(high)


def difference(before: ArrayLike, after: ArrayLike, rank: float = 50) -> Estimate:
    """Estimate after minus before at one percentile, by the bootstrap. Neither may be empty."""
    random = np.random.default_rng(0)
    earlier, earlier_resampled = _resampled_percentile(before, rank, random)
    later, later_resampled = _resampled_percentile(after, rank, random)
    low, high = np.quantile(later_resampled - earlier_resampled, _TAILS).tolist()
    return Estimate(later - earlier, low, high)


def _resampled_percentile(
    values: ArrayLike, rank: float, random: np.random.Generator
) -> tuple[float, NDArray[np.float64]]:
    """Return a sample's percentile, and that of each bootstrap resample."""
    ordered = np.sort(np.asarray(values, np.float64))
    count = len(ordered)
    # The k-th of n resampled values lies at a Beta(k, n - k + 1) share of the sorted ones.
    k = 1 + rank / 100 * (count - 1)
    indices = (random.beta(k, count - k + 1, _RESAMPLES) * count).astype(int)
    return float(np.percentile(ordered, rank)), ordered[indices.clip(max=count - 1)]


def mean(values: ArrayLike) -> Estimate:
    """Estimate the mean by the bootstrap. There must be at least one value."""
    sample = np.asarray(values, np.float64)
    means = np.random.default_rng(0).choice(sample, (_RESAMPLES, len(sample))).mean(axis=1)
    low, high = np.quantile(means, _TAILS).tolist()
    return Estimate(float(sample.mean()), low, high)


def proportion(hits: float, count: float, z: float = Z_95) -> Estimate:
    """Estimate a share from 0 to 1, with Wilson's interval. `count` must be positive."""
    share = hits / count
    weight = z**2 / count
    middle = (share + weight / 2) / (1 + weight)
    margin = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    return Estimate(share, max(middle - margin, 0), min(middle + margin, 1))

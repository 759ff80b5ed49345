"""Statistics as plain functions on arrays. They know nothing of sweeps or storage."""

from analysis.stats.bootstrap import Interval, over_images, over_repeats, paired_over_images
from analysis.stats.ranks import RankTest, Test, nemenyi, rank
from analysis.stats.verdict import Differences, holm, one_repeat, redrawn_images, shared_images

__all__ = [
    "Differences",
    "Interval",
    "RankTest",
    "Test",
    "holm",
    "nemenyi",
    "one_repeat",
    "over_images",
    "over_repeats",
    "paired_over_images",
    "rank",
    "redrawn_images",
    "shared_images",
]

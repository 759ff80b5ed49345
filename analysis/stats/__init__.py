"""Statistics as plain functions on arrays. They know nothing of sweeps or storage."""

from analysis.stats.bootstrap import Interval, over_images, over_repeats, paired_over_images
from analysis.stats.choosing import Contest, above_chance, cheapest_as_good, contest, lost_classes
from analysis.stats.ranks import RankTest, Test, nemenyi, rank
from analysis.stats.verdict import Differences, holm, one_repeat, redrawn_images, shared_images

__all__ = [
    "Contest",
    "Differences",
    "Interval",
    "RankTest",
    "Test",
    "above_chance",
    "cheapest_as_good",
    "contest",
    "holm",
    "lost_classes",
    "nemenyi",
    "one_repeat",
    "over_images",
    "over_repeats",
    "paired_over_images",
    "rank",
    "redrawn_images",
    "shared_images",
]

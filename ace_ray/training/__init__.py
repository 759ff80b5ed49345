"""Training and evaluating a classifier, with torch alone."""

from ace_ray.recipe import Recipe
from ace_ray.training.evaluating import Answers, answers_of, predict
from ace_ray.training.feeds import Feed, ImageFeed, Split
from ace_ray.training.loop import Diverged, fit
from ace_ray.training.state import EpochScores, History
from ace_ray.training.teaching import TaughtFeed
from ace_ray.training.views import Viewer

__all__ = [
    "Answers",
    "Diverged",
    "EpochScores",
    "Feed",
    "History",
    "ImageFeed",
    "Recipe",
    "Split",
    "TaughtFeed",
    "Viewer",
    "answers_of",
    "fit",
    "predict",
]

"""A first look at a pretrained network on these images, for the price of one forward pass.

A ridge classifier on its frozen features ranks input sizes well and networks roughly, so it serves
to drop the hopeless. Tried on mirrored images, it also tells whether a flip changes the class.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel

from ace_ray.shards import Rows
from analysis.resolution import image_weights
from sweeps.stages.base import Stage
from sweeps.stages.context import Context
from sweeps.stages.nets import Start
from sweeps.stages.shards import Part
from sweeps.store.store import Attempt

if TYPE_CHECKING:
    from torch import nn

    from ace_ray.training import Feed

IMAGES, IMAGES_OF_A_CLASS, MOST_IMAGES = 1200, 10, 6000
POOL = 3  # times as many images as it takes are read
PARTS = 5  # of the cross-validation
THUMBNAIL = 8  # px


class Screening(BaseModel):
    accuracy: float
    images: int
    params: int
    macs: int
    lost_to_flips: float = 0  # the share of right answers that mirroring makes wrong, net


@dataclass(frozen=True, kw_only=True, eq=False)
class ScreenStage(Stage[Screening]):
    KIND, RESULT = "screen", Screening

    start: Start
    images: Part
    balanced: bool
    mirrors: bool  # whether it tries mirrored images too

    @property
    def subject(self) -> str:
        return self.start.net.code.name

    def run(self, context: Context, attempt: Attempt) -> Screening:
        from ace_ray import counting
        from ace_ray.training import ImageFeed
        from ace_ray.training.feeds import sample

        pixels = self.images.arrays(context)
        pixels = replace(pixels, rows=pixels.rows[_chosen(pixels.rows, self.balanced)])
        feed, labels = ImageFeed(pixels, self.start.viewer(context.store)), pixels.rows.labels
        model, example = self.start.load(context).eval(), sample(feed)
        plain = _describe(model, feed, mirrored=False)
        mirrored = _describe(model, feed, mirrored=True) if self.mirrors else plain
        # Features learnt with flips may not tell left from right, and pixels always do.
        scores = [
            _scores(a, b, labels, self.balanced) for a, b in zip(plain, mirrored, strict=True)
        ]
        return Screening(
            accuracy=scores[0][0],
            images=len(labels),
            params=counting.count_params(model),
            macs=counting.count_macs(model, example),
            lost_to_flips=max(a - b for a, b in scores) / max(*(a for a, _ in scores), 1e-9),
        )


def how_many(images: int, classes: int) -> int:
    return min(images, max(IMAGES, IMAGES_OF_A_CLASS * classes), MOST_IMAGES)


def _chosen(rows: Rows, balanced: bool) -> np.ndarray:
    """From the first shards, each a fair sample, so that a large set is not read whole."""
    count = how_many(len(rows), int(rows.labels.max()) + 1)
    pool = np.sort(np.argsort(rows.shard, kind="stable")[: POOL * count])
    weights = image_weights(rows.labels[pool], balanced)
    return np.sort(np.random.default_rng(0).choice(pool, count, replace=False, p=weights))


def _describe(model: nn.Module, feed: Feed, mirrored: bool) -> list[np.ndarray]:
    """Each image as the input of the model's last dense layer, and as a thumbnail."""
    import torch
    from torch import nn

    from ace_ray.training.evaluating import batch_size_for, laid_out
    from ace_ray.training.fast.speedups import sped_up
    from ace_ray.training.feeds import sample

    example, features, thumbnails, positions = sample(feed), [], [], []
    output = [layer for layer in model.modules() if isinstance(layer, nn.Linear)][-1]
    with (
        sped_up(model, example, "auto", len(feed)) as fast,
        output.register_forward_pre_hook(lambda _, read: features.append(read[0].float().cpu())),
        torch.no_grad(),
    ):
        for where, (images, _) in feed.plain(2 * batch_size_for(example)):
            images = images.flip(3) if mirrored else images
            positions.append(where)
            thumbnails.append(nn.functional.adaptive_avg_pool2d(images, THUMBNAIL).cpu())
            with fast.computing():
                model(laid_out(images, fast.layout))
    order = np.argsort(np.concatenate(positions))
    return [torch.cat(each).flatten(1).numpy()[order] for each in (features, thumbnails)]


def _scores(
    plain: np.ndarray, mirrored: np.ndarray, labels: np.ndarray, balanced: bool
) -> tuple[float, float]:
    """The cross-validated accuracy on each of the two, of a classifier fitted on the first."""
    from sklearn.linear_model import Ridge
    from sklearn.preprocessing import normalize

    both = [normalize(each - plain.mean(0)) for each in (plain, mirrored)]
    weights, right = image_weights(labels, balanced), np.zeros((2, len(labels)))
    part = np.argsort(np.argsort(labels, kind="stable")) % PARTS
    targets = np.eye(labels.max() + 1, dtype=np.float32)[labels]
    for held in (part == number for number in np.unique(part)):
        fitted = Ridge().fit(both[0][~held], targets[~held], weights[~held] * len(labels))
        right[:, held] = [fitted.predict(each[held]).argmax(1) == labels[held] for each in both]
    return float(right[0] @ weights), float(right[1] @ weights)

"""A teacher's stage and its pupils, in this process, on images of two sizes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.nn import functional

from ace_ray.images.fingerprints import fingerprint
from ace_ray.recipe import Recipe
from ace_ray.shards import InMemory, Rows
from ace_ray.training import ImageFeed, TaughtFeed, Viewer
from sweeps.stages import teach
from sweeps.stages.context import Context, OpenTable
from sweeps.stages.lesson import Lesson
from sweeps.stages.nets import Code, Net, Start
from sweeps.stages.shards import FACTS_FILE, Part, ShardsStage
from sweeps.stages.teach import TeachStage
from sweeps.stages.train import TrainStage
from sweeps.store.store import Store
from tests.conftest import TINY_NET

COUNT, SMALL, LARGE = 150, 8, 128


def stored(context, side, shards, mislabelled=False):
    """Smooth pictures that are tinted by class. Each size has its own layout."""
    labels, ids = np.arange(COUNT) % 3, np.arange(COUNT)
    corners = np.random.default_rng(0).normal(100, 25, (COUNT, 3, 2, 2))
    corners += 60 * np.eye(3)[labels][:, :, None, None]
    pixels = functional.interpolate(torch.from_numpy(corners), side, mode="bilinear")
    pixels = pixels.clamp(0, 255).byte().permute(0, 2, 3, 1).numpy()
    table, order = (
        ShardsStage(data="tints", side=side, fit="whole", bits=None),
        np.random.default_rng(side).permutation(ids),
    )
    attempt = context.store.attempt(table)
    facts = {"pixel_digest": [f"{n:032}" for n in ids], "error": ""}
    facts["fingerprint"] = [fingerprint(Image.fromarray(each)) for each in pixels]
    attempt.write(FACTS_FILE, pd.DataFrame(facts).to_parquet())
    attempt.commit({})
    arrays = InMemory(np.split(pixels[order], shards))
    context.tables[table.key] = OpenTable(shards=arrays, row_bytes=pixels[0].nbytes)
    shard, offset = np.divmod(np.argsort(order), COUNT // shards)
    rows = Rows(ids=ids, labels=labels, shard=shard, offset=offset)
    context.rows[side, "val"] = rows[120:]
    context.rows[side, "train"] = replace(rows, labels=labels * (not mislabelled))[:120]
    return [Part(content=name, side=side, name=name, table=table) for name in ("train", "val")]


def training(train, val, **settings):
    code = Code(name="net.py:build", sources={"net.py": TINY_NET})
    start = Start(net=Net(code=code, options={}, classes=3, size=train.side), weights=None, seed=0)
    plain = {"augment": "flip-zoom", "freeze": False, "views": 0, "distill": False}
    recipe = Recipe(epochs=3, batch_size=16, lr=0.02)
    return TrainStage(
        start=start, lesson=Lesson(recipe=recipe, train=train, val=val, **plain | settings)
    )


@pytest.fixture(scope="module")
def school(tmp_path_factory):
    context = Context(store=Store(str(tmp_path_factory.mktemp("store"))))
    train, val = stored(context, LARGE, shards=5)
    teacher = training(train, val)
    views = [TeachStage(teacher=teacher, images=train, augment="flip-zoom", view=n) for n in (1, 2)]
    threads = torch.get_num_threads()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(teach, "FILE_BYTES", 1)
        for stage in (teacher, *views):
            stage.perform(context)
    yield context, tuple(views), stored(context, SMALL, shards=10, mislabelled=True)
    torch.set_num_threads(threads)


def test_a_small_pupil_learns_from_a_large_teacher_what_its_labels_do_not_say(school):
    context, views, parts = school
    scores = []
    for pupil in (training(*parts), training(*parts, teaching=views, views=2)):
        pupil.perform(context)
        scores.append(pupil.result(context.store).curve[-1].val_top1)
    assert scores[0] < 0.4 and scores[1] > 0.85
    assert {view.key for view in views} <= {parent.key for parent in pupil.parents}


@pytest.mark.parametrize("window_bytes", [10**9, 5000])
def test_each_view_meets_its_own_logits_however_it_is_streamed(school, window_bytes):
    context, views, (train, _) = school
    pixels = replace(train.arrays(context), window_bytes=window_bytes)
    images = ImageFeed(pixels, Viewer(size=SMALL, augment="flip-zoom"))
    feed = TaughtFeed(images, [view.rows_for(pixels, context) for view in views])
    teacher, totals = views[0].teacher.load(context), []
    for epoch in (1, 2, 3):
        inputs, _, logits = map(torch.cat, zip(*feed.shuffled(16, 0, epoch), strict=True))
        with torch.no_grad():
            again = teacher(functional.interpolate(inputs, LARGE, mode="bilinear"))
        assert len(logits) == 120
        assert (again - logits).abs().mean() < 0.02 * logits.std()
        totals.append(float(inputs.double().sum()))
    assert totals[0] == pytest.approx(totals[2]) != totals[1]

"""`ace-ray run ./photos`, on a real local Ray. Random weights stand in for ImageNet's."""

import json

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from ace_ray.shards import Rows, lay_out
from sweeps.planning.search.space import BACKBONES
from sweeps.stages.screen import IMAGES, _chosen, _scores

SMALL = ["data.size=32", "train.epochs=3"]


def offline(project):
    project.env = {"HF_HUB_CACHE": str(project.folder / "hub"), "HF_HUB_OFFLINE": "1"}
    return project.with_photos(per_class=60, side=32)


@pytest.fixture(scope="module")
def searched(new_project):
    project = offline(new_project())
    torch.manual_seed(0)
    for repo in BACKBONES:
        root = project.folder / "hub" / f"models--{repo.replace('/', '--')}"
        for folder in ("refs", f"snapshots/{'a' * 40}"):
            (root / folder).mkdir(parents=True)
        (root / "refs/main").write_text("a" * 40)
        net = timm.create_model(repo.removeprefix("timm/"))
        torch.optim.swa_utils.update_bn([torch.randn(32, 3, 32, 32)], net)
        save_file(net.state_dict(), root / "snapshots" / ("a" * 40) / "model.safetensors")
    project.output = project.run("run", "./photos", *SMALL, "effort=quick")
    return project


@pytest.mark.slow
def test_without_weights_or_a_network_it_says_how_to_fetch_them(project):
    assert "--download" in offline(project).run("run", "./photos", status=2)
    assert not project.manifests("shards")


@pytest.mark.slow
def test_it_recommends_a_model_that_predicts_the_classes(searched):
    assert "Round 1. Screening" in searched.output and "Recommended" in searched.output
    searched.run("export", "photos", "--out", "model.onnx")
    lines = searched.run("predict", "model.onnx", "photos/red").splitlines()
    assert sum(line.split()[1] == "red" for line in lines) > 0.7 * 60


@pytest.mark.slow
def test_the_same_search_and_its_winners_file_train_nothing_more(searched):
    trained = searched.manifests("train")
    searched.run("run", "./photos", *SMALL, "effort=quick")
    searched.run("run", "runs/photos/winner.yaml")
    assert searched.manifests("train") == trained


@pytest.mark.slow
def test_a_higher_effort_builds_on_a_lower_and_keeps_to_a_budget(searched):
    before = searched.manifests("screen") | searched.manifests("train")
    goal = ["recommend.cost=macs", "recommend.budget=6000000"]
    searched.run("run", "./photos", *SMALL, "effort=standard", *goal)
    assert before.items() < (searched.manifests("screen") | searched.manifests("train")).items()
    summary = json.loads((searched.folder / "runs/photos/.summary.json").read_text())["summary"]
    assert searched.results("photos").set_index("run_id").macs[summary["run_id"]] <= 6e6


@pytest.mark.parametrize(("turns", "flips_harm"), [((0, 180), True), ((90, 270), False)])
def test_screening_sees_when_a_flip_changes_the_class(turns, flips_harm):
    """Wedges that point left and right, or up and down."""
    random, labels = np.random.default_rng(0), np.arange(100) % 2
    wedge = Image.fromarray(np.tile(np.arange(8, dtype=np.uint8) * 30, (8, 1)))
    images = np.stack([np.asarray(wedge.rotate(turns[label])) for label in labels])
    images = images + random.normal(0, 30, images.shape)
    plain, mirrored = (each.reshape(100, -1) for each in (images, images[..., ::-1]))
    straight, flipped = _scores(plain, mirrored, labels, balanced=False)
    assert straight > 0.95 and (flipped < 0.05 if flips_harm else flipped > 0.95)


def test_screening_reads_a_few_shards_of_a_large_set_and_meets_every_class():
    ids = np.arange(40_000)
    shard, offset = lay_out(["train"] * len(ids), 224 * 224 * 3)
    rows = Rows(ids=ids, labels=ids // 4000, shard=shard, offset=offset)
    chosen = rows[_chosen(rows, balanced=False)]
    assert len(chosen) == IMAGES and np.bincount(chosen.labels, minlength=10).min() > 80
    assert len(set(chosen.shard)) < 0.1 * shard.max()

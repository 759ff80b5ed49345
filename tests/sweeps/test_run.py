"""The whole path, on a real local Ray and a real MLflow."""

import json
import math
import signal

import pytest

SPEC = """
data: {source: photos, size: 12}
repeats: 2
folds: false
models: ["models.py:build"]
train: {epochs: 8, batch_size: 16, lr: [1e-2, 1e-6], augment: flip-crop}
prune:
  criteria: [ace, ace-do, "analysis.py:last_first"]
  ratios: [0.5]
  layers: dense
  finetune: {epochs: [0, 1]}
"""
CRITERION = """
import torch

def last_first(layer):
    return -torch.arange(layer.out_features)
"""
STUBBORN = """
from torch import nn

def build(num_classes):
    return nn.Sequential(
        nn.Conv2d(3, 64, 5), nn.Softmax(1), nn.AdaptiveAvgPool2d(1), nn.Flatten(),
        nn.Linear(64, 8), nn.ReLU(), nn.Linear(8, num_classes),
    )
"""
FAILING = """
import os
from torch import nn

class Fragile(nn.Linear):
    def forward(self, images):
        if self.training and len(images) > 2:
            self.fail()
        return super().forward(images.mean((2, 3)))

def raises(num_classes):
    model = Fragile(3, num_classes)
    model.fail = lambda: 1 / 0
    return model

def untimed(num_classes):
    def refuse(_, inputs):
        assert len(inputs[0]) < 64, "too many at once"  # as only its timing gives it

    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, num_classes))
    model.register_forward_pre_hook(refuse)
    return model

def crashes(num_classes):
    os._exit(1)
"""


@pytest.fixture(scope="module")
def swept(new_project):
    """The user's own files have the names of our packages."""
    project = new_project().with_photos().write("sweep.yaml", SPEC).write("analysis.py", CRITERION)
    (project.folder / "net.py").rename(project.folder / "models.py")
    project.user = new_project().folder
    project.env = {"HOME": str(project.user), "XDG_CACHE_HOME": None}
    project.output = project.run("run", "sweep.yaml")
    project.first = project.results()
    return project


def test_results_have_a_row_for_each_model(swept):
    rows = swept.first
    unpruned, pruned = rows[rows.criterion == "unpruned"], rows[rows.criterion != "unpruned"]
    assert (len(unpruned), len(pruned), rows.run_id.nunique()) == (4, 12, 16)
    assert set(pruned.lr) == {0.01}
    assert unpruned[unpruned.lr == 0.01].top1.min() > 0.7
    assert set(unpruned.params) == {224 + 16 + 33 * 40 + 41 * 3}
    assert set(pruned.params) == {224 + 16 + 33 * 20 + 21 * 3}
    assert (pruned.refit == (pruned.criterion == "ace-do")).all()
    assert (rows.latency_ms > 0).all()
    assert "ace-ray export sweep" in swept.output


def test_mlflow_has_each_run_with_its_curve_and_parent(swept):
    statuses = swept.statuses()
    assert {statuses[run] for run in swept.first.run_id} == {"FINISHED"}
    curves = dict(
        swept.query("select run_uuid, count(*) from metrics where key = 'val_loss' group by 1")
    )
    parents = dict(swept.query("select run_uuid, value from tags where key = 'mlflow.parentRunId'"))
    for row in swept.first.itertuples():
        assert curves.get(row.run_id, 0) == (
            8 if row.criterion == "unpruned" else row.finetune_epochs
        )
        assert (row.run_id in parents) == (row.criterion != "unpruned")


def test_it_writes_only_under_the_home_and_keeps_rays_output_in_a_log(swept):
    kept = {"photos", "sweep.yaml", "models.py", "analysis.py", "runs"}
    assert {path.name for path in swept.folder.iterdir()} == kept
    assert list(swept.user.iterdir()) == []
    assert "Started a local Ray" in (swept.folder / "runs/sweep/ray.log").read_text()
    assert "Ray" not in swept.output


def test_running_again_redoes_nothing_and_starts_no_ray(swept):
    log = swept.folder / "runs/sweep/ray.log"

    def state():  # a timing that met a busy machine is taken again
        made = swept.manifests().items() - swept.manifests("time").items()
        return made, swept.statuses(), log.read_text().count("Started a local Ray")

    before = state()
    assert "to run  " not in swept.run("plan", "sweep.yaml", "--keys")
    swept.run("run", "sweep.yaml")
    assert state() == before


@pytest.mark.slow
def test_with_standard_output_closed_it_still_runs(swept):
    closed = ["sh", "-c", '"$@" >&-', "sh"]
    assert swept.run("run", "sweep.yaml", "name=unheard", prefix=closed) == ""
    assert len(swept.results("unheard")) == len(swept.first)


def test_the_exported_model_predicts_the_classes(swept):
    out = swept.folder / "runs" / "model.onnx"
    swept.run("export", "sweep", "--out", out)
    photos = sorted(swept.folder.glob("photos/*/*.png"))
    lines = swept.run("predict", out, *photos).splitlines()
    right = [
        line.split()[1] == photo.parent.name for line, photo in zip(lines, photos, strict=True)
    ]
    assert sum(right) > 0.8 * len(photos)
    assert swept.run("predict", out, photos[0], prefix=["sh", "-c", '"$@" >&-', "sh"]) == ""


@pytest.mark.slow
def test_a_new_ratio_trains_nothing_and_a_failure_stops_nothing_else(swept):
    swept.write("runs/failing.py", FAILING)
    trained = swept.manifests("train") | swept.manifests("score")
    models = "models=[models.py:build, runs/failing.py:raises, runs/failing.py:crashes]"
    output = swept.run(
        "run", "sweep.yaml", "name=more", "prune.ratios=[0.5, 0.9]", models, status=1
    )
    assert swept.manifests("train") | swept.manifests("score") == trained
    assert "failing.py:raises" in output and "division by zero" in output
    assert "failing.py:crashes" in output and "died" in output
    finished = swept.results("more").dropna(subset="top1")
    assert set(finished.model) == {"models.py:build"}
    assert (finished.ratio == 0.9).sum() == 12
    assert list(swept.statuses().values()).count("FAILED") == 8


@pytest.mark.slow
def test_budgets_are_kept_and_distilling_changes_the_fine_tuning(swept):
    tuning = "finetune: {epochs: 2, distill: [false, true]}"
    prune = f"prune={{budgets: [{{macs: 60%}}, {{params: 30%}}], {tuning}}}"
    swept.run("run", "sweep.yaml", "name=budgets", "repeats=1", "train.lr=0.01", prune)
    rows = swept.results("budgets").fillna({"budget": "whole"}).set_index("budget")
    assert 0.3 < rows.macs["macs=0.6"].max() / rows.macs["whole"] <= 0.6
    assert 0.1 < rows.params["params=0.3"].max() / rows.params["whole"] <= 0.3
    for budget in ("macs=0.6", "params=0.3"):
        pair = rows.loc[budget]
        assert sorted(pair.finetune_distill) == [False, True] and pair.top1.min() > 0.7
        runs = "', '".join(pair.run_id)
        losses = f"select value from metrics where key = 'train_loss' and run_uuid in ('{runs}')"
        assert len(set(swept.query(losses))) == 4


@pytest.mark.slow
def test_a_pruning_that_falls_well_short_says_so(swept):
    swept.write("runs/stubborn.py", STUBBORN)
    edits = ["name=short", "repeats=1", "train.lr=0.01", "prune={ratios: [0.5]}"]
    output = swept.run("run", "sweep.yaml", *edits, "models=runs/stubborn.py:build")
    assert "1 layer could not be cut in full" in " ".join(output.split())
    assert "feeds softmax" in (swept.folder / "runs/short/report.html").read_text()


@pytest.mark.slow
def test_a_model_that_cannot_be_timed_keeps_its_accuracy(swept):
    swept.write("runs/failing.py", FAILING)
    edits = ["name=untimed", "repeats=1", "train.lr=0.1", "prune=", "timing.runtime=torch"]
    output = swept.run("run", "sweep.yaml", *edits, "models=runs/failing.py:untimed", status=1)
    (row,) = swept.results("untimed").itertuples()
    assert "too many at once" in output and row.top1 > 0.7 and math.isnan(row.latency_ms)


@pytest.mark.slow
def test_ctrl_c_stops_cleanly_and_keeps_finished_work(project):
    project.with_photos().write(
        "sweep.yaml",
        "data: {source: photos, size: 12}\nrepeats: 1\nfolds: false\nmodels: net.py:build\n"
        "train: {epochs: [1, 1000000]}\nresources: {cpus: 1}",
    )
    process = project.start("run", "sweep.yaml")
    curve = "select * from metrics where key = 'val_loss' and step > 1"
    project.wait(process, lambda: project.manifests("evaluate") and project.query(curve))
    assert "RUNNING" in project.statuses().values()
    project.signal(process, signal.SIGINT)
    assert "Finished work is kept" in project.finish(process, status=130)
    assert sorted(project.statuses().values()) == ["FINISHED", "FINISHED", "KILLED"]
    assert project.survivors(process) == []
    (manifest,) = project.manifests("train")
    assert len(json.loads(manifest.read_text())["result"]["curve"]) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train.epoch=1"], "Did you mean epochs?"),
        (["data.source=fotos"], "photos"),
        (["models=net.py:biuld"], "it defines build"),
        pytest.param(["prune.layers=['55']"], "55", marks=pytest.mark.slow),
    ],
)
def test_a_mistake_is_refused_before_ray_starts(project, arguments, message):
    project.with_photos().write("sweep.yaml", "data: {source: photos}\nmodels: net.py:build")
    assert message in project.run("run", "sweep.yaml", *arguments, status=2)
    assert not any("Ray" in log.read_text() for log in project.folder.rglob("ray.log"))


@pytest.mark.slow
def test_a_broken_image_stops_the_run_before_training_unless_it_may_be_skipped(project):
    project.with_photos().write("photos/red/cut.jpg", "not a picture")
    project.write("sweep.yaml", "data: {source: photos, size: 8}\nmodels: net.py:build\nrepeats: 1")
    assert "cut.jpg" in project.run("run", "sweep.yaml", status=2)
    assert not project.manifests("train")
    project.run("run", "sweep.yaml", "data.skip_broken=true", "folds=false")
    assert "cut.jpg" in (project.folder / "runs/sweep/report.html").read_text()

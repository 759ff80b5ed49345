"""Which edits change which keys. Decoding and inspection run in this process."""

import multiprocessing
import os
import shutil
from types import SimpleNamespace

import pytest
from PIL import Image
from rich.console import Console

from ace_ray.images import decode_entries
from sweeps.errors import SweepError
from sweeps.execution import runner
from sweeps.execution.preparing import preparations
from sweeps.execution.progress import Progress
from sweeps.home import Home
from sweeps.planning import overview
from sweeps.planning.rows import with_needs
from sweeps.planning.state import SweepState
from sweeps.spec.loading import load
from sweeps.stages.context import Context
from sweeps.stages.shards import FACTS_FILE, Part
from sweeps.store.keys import digest, within

SPEC = """
data: {source: photos, size: 8}
repeats: 2
folds: false
models: [net.py:build]
prune: {criteria: [ace, random], ratios: 0.5, layers: dense}
"""


@pytest.fixture
def project(project):
    project.with_photos(per_class=24).write("sweep.yaml", SPEC)
    photos = project.folder / "photos"
    for path in list(photos.glob("*/*")):
        target = photos / ("test" if int(path.stem) < 4 else "train") / path.parent.name
        target.mkdir(parents=True, exist_ok=True)
        path.rename(target / path.name)
    for name in ("red", "green", "blue"):
        (photos / name).rmdir()
    return project


def planned(project, *overrides):
    spec = load(str(project.folder / "sweep.yaml"), overrides)
    home = Home(project.folder / "runs")
    state = SweepState(spec, home.store(), home.cache)
    for stage in preparations(state):
        stage.perform(Context(store=state.store))
    for table in (each for each in state.data.tables.values() if not state.store.find(each)):
        attempt = state.store.attempt(table)
        attempt.write(
            FACTS_FILE, decode_entries(state.data.catalogue.entries, 4).facts.to_parquet()
        )
        attempt.commit({"shards": 0, "shape": [], "dtype": "uint8"})
    state.replan("a processor")
    return state


def new_kinds(before, after):
    known = {stage.key for stage in before.stages}
    return {stage.KIND for stage in after.stages if stage.key not in known} - {"time"}


MADE = {
    "architecture": "a",
    "params": 1,
    "macs": 1,
    "bytes": 1,
    "curve": [],
    "best_epoch": 0,
    "seconds": 0,
}
EVERYTHING = {"train", "score", "prune", "evaluate"}


@pytest.mark.parametrize(
    ("edit", "kinds"),
    [
        ("name=other", set()),
        ("resources.cpus=2", set()),
        ("train.lr=0.001", set()),
        ("train.momentum=0.5", set()),
        ("repeats=1", set()),
        ("prune.criteria=[random, ace]", set()),
        ("prune.finetune.lr=0.1", set()),
        ("prune.ratios=[0.9, 0.5]", {"prune", "evaluate"}),
        ("prune.refit=true", {"prune", "evaluate"}),
        ("prune.finetune.epochs=1", {"prune", "evaluate"}),
        ("prune.threshold=3", {"score", "prune", "evaluate"}),
        ("train.lr=0.01", EVERYTHING),
        ("seed=1", EVERYTHING),
        ("data.size=10", {"shards", *EVERYTHING}),
    ],
)
def test_an_edit_changes_only_the_keys_that_depend_on_it(project, edit, kinds):
    assert new_kinds(planned(project), planned(project, edit)) == kinds


def test_a_models_keys_do_not_depend_on_the_others(project):
    alone, together = (
        planned(project),
        planned(project, f"models=[vgg_mini, {project.folder}/net.py:build]"),
    )
    assert {stage.key for stage in alone.stages} < {stage.key for stage in together.stages}


def test_the_source_of_a_users_model_is_in_its_key(project):
    before = planned(project)
    project.write("net.py", (project.folder / "net.py").read_text().replace("40", "41"))
    assert new_kinds(before, planned(project)) == EVERYTHING


def test_moving_or_touching_the_folder_changes_nothing(project, new_project):
    before, moved = planned(project), new_project()
    shutil.copytree(project.folder, moved.folder, dirs_exist_ok=True)
    for path in moved.folder.rglob("*.png"):
        os.utime(path, (1, 1))
    assert new_kinds(before, planned(moved)) == set()


@pytest.mark.parametrize(
    ("change", "kinds"),
    [
        (lambda photos: Image.new("RGB", (9, 9)).save(photos / "test/red/0.png"), {"evaluate"}),
        (lambda photos: Image.new("RGB", (9, 9)).save(photos / "test/red/x.png"), {"evaluate"}),
        (
            lambda photos: (photos / "test/red/0.png").rename(photos / "test/blue/x.png"),
            {"evaluate"},
        ),
        (lambda photos: Image.new("RGB", (9, 9)).save(photos / "train/red/9.png"), EVERYTHING),
        (lambda p: Image.open(p / "train/red/9.png").save(p / "train/red/9.png", "BMP"), set()),
    ],
    ids=["change a test image", "add one", "relabel one", "change a training image", "convert it"],
)
def test_one_image_invalidates_what_depends_on_it(project, change, kinds):
    before = planned(project)
    change(project.folder / "photos")
    assert new_kinds(before, planned(project)) == {"shards", *kinds}


def test_the_setting_that_is_pruned_is_the_best_on_validation_not_on_test(project):
    grid = "train.lr=[0.1, 0.2, 0.3]"
    state = planned(project, grid)
    scores = {0.1: [0.5, 0.5], 0.2: [0.5, 0.7], 0.3: [0.9]}  # the last failed in one repeat
    for row in (row for row in state.plan.rows if not row.run.parent):
        for score in scores[row.run.axes["lr"]][row.run.repeat :][:1]:
            state.store.attempt(row.evaluate.model).commit(MADE)
            state.store.attempt(row.evaluate).commit({"val_top1": score, "test_top1": 1 - score})
    runs = [row.run for row in planned(project, grid).plan.rows]
    assert {run.axes["lr"] for run in runs if run.ranked} == {0.2}
    assert [bool(run.parent) for run in runs].count(True) == 4


def test_frozen_features_are_shared_by_the_whole_grid(project):
    edits = ["train={freeze: true, augment: flip-crop, views: 3, lr: [0.1, 0.2]}", "repeats=1"]
    counts = planned(project, *edits, "prune.finetune.epochs=[0, 2, 5]").counts()
    assert (counts["features"], counts["score"], counts["prune"]) == ((0, 4), (0, 2), (0, 6))


def test_the_plan_says_why_a_model_is_not_pruned(project):
    state = planned(project, "models=fibernet", "data.size=23")
    assert [row.run.criterion for row in state.plan.rows] == ["unpruned"] * 2
    assert any("fibernet stays unpruned" in note for note in state.plan.notes)


def test_trainings_keep_the_keys_of_stores_in_format_1(project):
    """If they changed, every user's stored trainings would be done again."""
    frozen = ["train.freeze=true", "train.augment=flip-crop", "prune.finetune.epochs=1"]
    as_before = ["data.fit=crop", "data.split_by=order", "data.copies=exact"]
    stages = planned(project, *frozen, *as_before).stages
    keys = sorted(stage.key for stage in stages if stage.KIND == "train")
    assert digest(keys) == "87319ad8c0513d831235"


def test_folds_hold_out_each_image_outside_test_once_and_train_on_none_of_them(project):
    state = planned(project, "folds=", "quantize=true")
    ids = lambda part: set(state.data.rows(part).ids)  # noqa: E731
    assert [len(row.folds) for row in state.plan.rows].count(3) == len(state.plan.rows) / 2 == 6
    for row in (row for row in state.plan.rows if row.folds):
        held = [image for fold in row.folds for image in ids(fold.test)]
        assert sorted(held) == sorted(set(range(72)) - ids(row.evaluate.test))
        for fold in row.folds:
            read = (p for stage in with_needs([fold.model]) for p in within(stage, Part))
            assert not ids(fold.test) & set().union(*map(ids, read))


@pytest.mark.parametrize(
    "edit",
    ["data.split={train: .6, val: .2, test: .2}", "data.resplit=true", "recommend.margin=.6"],
)
def test_no_folds_are_trained_where_the_spec_or_validation_settles_it(project, edit):
    assert not any(row.folds for row in planned(project, "folds=", edit).plan.rows)


def test_every_input_size_is_a_candidate(project):
    runs = [row.run for row in planned(project, "data.size=[8, 10]").plan.rows]
    assert all(run.ranked for run in runs)
    assert [run.settings["size"] for run in runs if run.parent].count(8) == 4 == len(runs) / 3


def test_pupils_share_a_teacher_that_has_not_met_the_images_that_judge_them(project):
    net = f"{project.folder}/net.py:build"
    models = f"models=[{{name: '{net}', size: [8, 9]}}, {{name: vgg_mini, size: 12, label: big}}]"
    teaching = "train={teacher: big, augment: flip-zoom, views: 2}"
    state = planned(project, models, teaching, "folds=", "prune=", "repeats=1")
    assert state.counts()["teach"] == (0, 2 * (1 + 3))
    assert [row.run.teacher for row in state.plan.rows] == ["big", "big", ""]
    for fold in state.plan.rows[0].folds:
        teacher = fold.model.lesson.teaching[0].teacher
        assert teacher.start.net.size == 12
        met = {*state.data.rows(teacher.lesson.train).ids, *state.data.rows(teacher.lesson.val).ids}
        assert not met & set(state.data.rows(fold.test).ids)
    with pytest.raises(SweepError, match="Did you mean big"):
        planned(project, models, "train.teacher=bigg", "prune=")


def test_a_sweep_too_large_for_the_disk_is_refused(project, monkeypatch):
    state = planned(project)
    needed = overview.disk_bytes(state)
    assert needed > 2 * 4 * 1600  # two trainings of some 1,700 parameters
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=needed - 1))
    with pytest.raises(SweepError, match="of disk space"):
        overview.require_room(state)


@pytest.mark.slow
def test_no_process_starts_while_mlflow_is_imported(project, monkeypatch):
    """Its imports set environment variables, and a start at that moment can fail."""

    def opening(*_):
        raise LookupError(len(multiprocessing.active_children()))

    monkeypatch.setattr(runner, "Recorder", opening)
    home = Home(project.folder / "runs")
    state = SweepState(load(str(project.folder / "sweep.yaml"), []), home.store(), home.cache)
    home.folder("sweep").mkdir(parents=True)
    with pytest.raises(LookupError, match="1"):
        runner.Runner(state, home, None, Progress(Console())).run()

"""What version 0.1.0 wrote (see make.sh) still gives the same answers, in another folder."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

from ace_ray.errors import InputError
from ace_ray.shipping.sessions import Session
from analysis.publish import choose_run
from sweeps.cli import app
from sweeps.errors import SweepError
from sweeps.home import Home
from sweeps.stages.stored import StoreAddress, StoredModel, copied_uri, copy_model
from sweeps.store.store import Store

IMAGES = np.random.default_rng(0).normal(size=(5, 3, 10, 10)).astype(np.float32)


@pytest.fixture
def old(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("0.1.0.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    return tmp_path


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def logits(path):
    if path.suffix == ".pt2":
        return torch.export.load(path).module()(torch.from_numpy(IMAGES)).numpy()
    return Session(path.read_bytes()).logits(IMAGES)


def test_the_report_has_the_same_results_and_recommends_the_same_run(old):
    before = pd.read_csv(results := old / "runs/old/results.csv")
    results.unlink()
    run("report", "old")
    pd.testing.assert_frame_equal(pd.read_csv(results)[before.columns], before)
    run("export", "old", "--out", "new.onnx")
    np.testing.assert_allclose(logits(old / "new.onnx"), logits(old / "old.onnx"), atol=1e-5)


def test_a_renamed_home_exports_the_same_model_and_proves_it(old):
    (old / "runs").rename(old / "my runs")
    (old / "net.py").unlink()
    for name in ("new.onnx", "new.pt2"):
        said = run("export", "old", "--out", name, "--home", "my runs")
        assert said.startswith(f"Wrote {name}: net.py:build ace-do 50%, repeat 0, 523 parameters.")
        assert "On 9 stored test images it gives the predictions" in said
        np.testing.assert_allclose(logits(old / name), logits(old / "old.onnx"), atol=1e-5)
    np.testing.assert_allclose(logits(old / "old.pt2"), logits(old / "old.onnx"), atol=1e-5)

    (old / "my runs/store").rename(old / "elsewhere")
    shutil.rmtree(old / "elsewhere/shards")
    said = run(
        "export", "old", "--out", "new.safetensors", "--home", "my runs", "--store", "elsewhere"
    )
    assert "No images were kept" in said


def test_old_and_new_files_predict_as_before(old):
    expected = (old / "predict.tsv").read_text()
    paths = [line.partition("\t")[0] for line in expected.splitlines()]
    run("export", "old", "--out", "new.onnx")
    assert run("predict", "old.onnx", *paths) == run("predict", "new.onnx", *paths) == expected
    scores = json.loads(run("evaluate", "old.onnx", "photos", "--json"))
    assert (scores["images"], scores["seen_images"]) == (60, None)


def test_damaged_weights_do_not_ship(old):
    for path in old.glob("runs/store/prune/*/*/model.safetensors"):
        data = bytearray(path.read_bytes())
        data[-8] ^= 1
        path.write_bytes(data)
    with pytest.raises(OSError, match="damaged"):
        run("export", "old", "--out", "new.onnx")
    assert not (old / "new.onnx").exists()


def test_a_model_whose_training_was_made_again_does_not_ship(old):
    for path in old.glob("runs/store/train/*/manifest.json"):
        manifest = json.loads(path.read_text())
        manifest["files"]["model.safetensors"]["sha256"] = "0" * 64
        path.write_text(json.dumps(manifest))
    with pytest.raises(SweepError, match="out of date"):
        run("export", "old", "--out", "new.onnx")


def test_old_weights_in_code_that_has_changed_do_not_ship(old, monkeypatch):
    monkeypatch.setattr(torch.nn, "ReLU", torch.nn.Sigmoid)
    with pytest.raises(InputError, match="does not give the predictions that were measured"):
        run("export", "old", "--out", "new.onnx")
    assert not (old / "new.onnx").exists()


def test_a_copy_for_another_home_is_checked_too(old):
    run, outcome, _ = choose_run(Home.at(old / "runs").tracker("old"), None)
    store, folder = Store(str(old / "laptop")), "fetched/model-0a"

    def copy():
        read = lambda _, path: (old / "runs/store" / path).read_bytes()  # noqa: E731
        copy_model(outcome.model_uri, run.key, read, store, folder)
        return StoreAddress.of(copied_uri(outcome.model_uri, store, folder))

    address = copy()
    whole = StoredModel(address, run.key, store).file()
    (path,) = old.glob("laptop/**/model.safetensors")
    path.write_bytes(whole[::-1])
    for _ in range(2):
        with pytest.raises((OSError, SweepError), match="damaged"):
            StoredModel(address, run.key, Store(store.uri)).file()
    assert StoredModel(copy(), run.key, store).file() == whole

"""The stages that time and quantise a model, and finding it again in a store."""

import json

import numpy as np
import pytest

from ace_ray import measuring
from ace_ray.shipping import conversion
from sweeps.errors import SweepError
from sweeps.spec.timing import TimingSettings
from sweeps.stages import time
from sweeps.stages.context import Context, WorkerCache
from sweeps.stages.nets import Code, Net, Start
from sweeps.stages.stored import StoreAddress
from sweeps.stages.time import FOR_SEARCH, TimeFacts, TimeStage
from sweeps.store.store import Store

NET = Net(code=Code(name="fibernet", sources={}), options={}, classes=3, size=23)


def timing(store, repeat=0, seed=0):
    start = Start(net=NET, weights=None, seed=seed)
    return TimeStage.of(start, repeat, TimingSettings(), "here", store)


def test_a_timing_is_keyed_by_shapes_and_by_the_version_of_its_runtime(tmp_path, monkeypatch):
    first = timing(store := Store(str(tmp_path)))
    assert (first.runtime, first.key) == ("onnxruntime", timing(store, seed=1).key)
    monkeypatch.setattr(time.metadata, "version", lambda name: "99")
    assert timing(store).key != first.key


def test_a_busy_timing_is_taken_again_unless_a_search_chose_by_it(tmp_path):
    store, quiet, busy = Store(str(tmp_path)), *(TimeFacts(latency_ms=1, busy=b) for b in (0, 1))
    assert timing(store).stands(quiet)
    assert not timing(store).stands(busy)
    assert timing(store, FOR_SEARCH).stands(busy)


def test_the_repeats_of_an_architecture_share_one_conversion(tmp_path, monkeypatch):
    calls, convert = [], conversion.convert
    monkeypatch.setattr(conversion, "convert", lambda *given: calls.append(1) or convert(*given))
    cache = WorkerCache(patience=measuring.Patience(0))
    context = Context(store=(store := Store(str(tmp_path))), cache=cache)
    stages = [timing(store, repeat) for repeat in (0, 1, FOR_SEARCH)]
    for stage in stages:
        stage.perform(context)
    assert calls == [1]
    assert [stage.result(store).throughput > 0 for stage in stages] == [True, True, False]


@pytest.mark.parametrize(
    ("store", "folder", "rest"),
    [
        ("file:///my%20home/store", "prune/net-py-ace-do-0a", "/0123456789ab/model.safetensors"),
        ("s3://bucket/a/0123456789ab?region=x/y", "quantize/net-0a", "/0123456789ab/model.onnx"),
        ("file:///store", "fetched/model-0a", "/model.safetensors"),
        ("file:///store", "fetched/model-0a", "/0123456789ab/model.onnx"),
        ("file:///fetched/store", "shards/shards-0a", "/0123456789ab/"),
    ],
)
def test_a_uri_is_cut_at_the_root_of_its_store(store, folder, rest):
    base, mark, query = store.partition("?")
    found = StoreAddress.of(f"{base}/{folder}{rest}{mark}{query}")
    assert found == StoreAddress(store, folder, rest.rpartition("/")[2])
    with pytest.raises(SweepError, match="no place in a store"):
        StoreAddress.of(store)


@pytest.mark.slow
def test_an_int8_run_is_exported_as_it_was_scored(project):
    project.with_photos().write(
        "sweep.yaml",
        """
data: {source: photos, size: 12}
repeats: 1
models: ["net.py:build"]
train: {epochs: 4, lr: 1e-2, batch_size: 16}
prune: {criteria: [ace-do], ratios: [0.3]}
quantize: [false, true]
""",
    )
    project.run("run", "sweep.yaml")
    table = project.results()
    assert sorted(zip(table["ratio"], table["int8"], strict=True)) == [
        (ratio, int8) for ratio in (0, 0.3) for int8 in (False, True)
    ]
    row = table[table["int8"] & (table["ratio"] > 0)].iloc[0]
    export = ["export", "sweep", "--run", row["run_id"], "--out"]
    assert "predictions that were measured" in project.run(*export, "int8.onnx")
    assert "only as ONNX" in project.run(*export, "int8.pt2", status=2)
    stored = [path.read_bytes() for path in project.folder.glob("runs/store/quantize/*/*/*.onnx")]
    assert (project.folder / "int8.onnx").read_bytes()[: row["bytes"]] in stored

    said = project.run("evaluate", "int8.onnx", "photos", "--json")
    scores, _ = json.JSONDecoder().raw_decode(said[said.index("{") :])
    assert scores["images"] + scores["seen_images"] == 120
    assert np.isclose(scores["top1"], row["top1"])

"""On a real Ray with one CPU and a small object store."""

import os
import random
from functools import partial

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from torch import nn

os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
import ray

from ace_ray import images, pruning
from ace_ray.distributed.aggregator import Aggregator, Scattered, start_aggregator
from ace_ray.distributed.datasets import ShardWriter, Streamed, decode_shards
from ace_ray.shards import Stored, to_array, to_parquet
from sweeps.execution.ray.session import session


@pytest.fixture(scope="module")
def aggregator():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ACE_RAY_OBJECT_STORE_MB", "80")
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 1}')
        with session(None):
            assert ray.cluster_resources()["CPU"] == 1
            yield start_aggregator()


def ace_scores(aggregator, shards, fault=lambda shard: None):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 9), nn.ReLU(), nn.Linear(9, 9), nn.ReLU(), nn.Linear(9, 2))
    batches = [(torch.randn(50, 4), torch.randint(2, (50,))) for _ in range(7)]

    def count(collector, shard):
        fault(shard)
        return collector(model, [batches[n] for n in shard])

    parts = [part.tolist() for part in np.array_split(range(7), shards)]
    scattered = Scattered(aggregator, {"CPU": 0.1}, worth_seconds=0)
    ranking = pruning.rank(
        model,
        batches[0][0],
        criterion="ace",
        layers="all",
        gather=lambda collector: scattered.gather(partial(count, collector), parts),
        seed=0,
        threshold=1.0,
    )
    return np.concatenate(list(ranking.scores.values())).tolist()


@pytest.mark.slow
def test_scores_are_the_same_for_one_shard_or_seven_and_when_a_task_or_the_actor_dies(
    aggregator, tmp_path, monkeypatch
):
    monkeypatch.setattr("ace_ray.distributed.aggregator.PATIENCE_SECONDS", 300)
    caller = os.getpid()

    def fault(shard):  # which shards the caller counts itself depends on the CPUs that are free
        if os.getpid() != caller and not (tmp_path / "struck").exists():
            (tmp_path / "struck").touch()
            ray.kill(aggregator, no_restart=False)
            os._exit(1)

    whole = ace_scores(aggregator, 1)
    assert len(set(whole)) > 5
    assert ace_scores(aggregator, 7) == whole
    assert ace_scores(aggregator, 7, fault) == whole
    assert (tmp_path / "struck").exists()


@pytest.mark.parametrize("seed", range(20))
def test_the_actor_adds_each_shard_once_and_in_order(seed):
    parts = np.random.default_rng(seed).normal(size=(7, 3)) * 10.0 ** np.arange(7)[:, None]
    arrivals = [*range(7), *random.Random(seed).choices(range(7), k=5)]
    random.Random(seed).shuffle(arrivals)
    actor = Aggregator()
    for shard in arrivals:
        actor.add("round", shard, {"sum": parts[shard].copy()})
    missing, total, _ = actor.collect("round", 7)
    assert (missing, total["sum"].tolist()) == ([], sum(parts).tolist())


@pytest.mark.parametrize("kind", [Streamed, Stored])
@pytest.mark.slow
def test_a_task_that_holds_the_only_cpu_reads_four_times_the_object_store(aggregator, kind):
    def shard(number):
        return to_parquet(np.full((16, 1 << 20), number, np.uint8)).to_pybytes()

    @ray.remote(num_cpus=1)
    def read(shards, order):
        return [(array.shape, array.min(), array.max()) for array in shards.read(order)]

    streamed = kind(loaders=[partial(shard, n) for n in range(20)], shape=[1 << 20], dtype="u1")
    order = np.random.default_rng(0).permutation(20).tolist()
    assert ray.get(read.remote(streamed, order), timeout=300) == [
        ((16, 1 << 20), n, n) for n in order
    ]


@pytest.mark.slow
def test_one_pass_writes_every_side_on_the_scale_of_the_whole_set(aggregator, tmp_path):
    for number in range(8):
        (folder := tmp_path / "photos" / "ab"[number // 4]).mkdir(parents=True, exist_ok=True)
        level = 4000 if number == 7 else 16 * number + 16  # all others would pass for 8-bit
        Image.fromarray(np.full((5, 9), level, dtype=np.uint16)).save(folder / f"{number}.png")
    entries = images.survey(str(tmp_path / "photos"), tmp_path / "home" / "cache").entries
    layouts = {2: np.arange(8) % 2, 4: np.arange(8) % 4}

    def write(side, number, data):
        return (tmp_path / f"{side}-{number}").write_bytes(data)

    writers = {s: ShardWriter(shard=shard, write=partial(write, s)) for s, shard in layouts.items()}
    facts, receipts = decode_shards(entries, writers, fit="whole", bits=None, on_this_node=True)
    assert facts.equals(images.decode_entries(entries, []).facts)
    levels = np.array([1, 2, 3, 4, 5, 6, 7, 250])
    for side, shard in layouts.items():
        assert set(receipts[side]) == set(shard)
        for number, size in receipts[side].items():
            path = tmp_path / f"{side}-{number}"
            pixels = to_array(pq.read_table(path), (side, side, 3), "uint8")
            assert (levels[shard == number] == pixels.T).all() and size == path.stat().st_size

"""ace-do beside Torch-Pruning, at the same widths and on the same calibration images.

    python benchmarks/pruning/run.py CIFAR10_FOLDER IMAGENET_SAMPLE_FOLDER CACHE_FOLDER

Trained models and finished measurements are kept in the cache folder, so running the command
again resumes. Times are CPU times on one thread, which other work on the machine disturbs little.
"""

import argparse
import json
import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import cases
import peer
import torch
from table import tables
from torch import nn

from ace_ray.measuring import count_macs
from ace_ray.pruning import rank, remove
from ace_ray.training import Feed, Recipe, fit, predict

BLOCKS = [f"layer{stage}.{block}.conv1" for stage in (1, 2, 3, 4) for block in (0, 1)]
HALF = {"half the multiply-adds": {"budget": {"macs": 0.5}}}
DISTILLED = {"30%, distill": {"ratio": 0.3, "distill": True}}
TUNING = Recipe(epochs=1, lr=3e-4, schedule="cosine")


@dataclass(frozen=True, kw_only=True)
class Case:
    model: str
    layers: str | list[str]
    amounts: dict[str, dict[str, Any]]
    other_classes: bool = False


def ratios(*values: float) -> dict[str, dict[str, Any]]:
    return {f"{value:.0%}": {"ratio": value} for value in values}


CASES = {
    "vgg_mini": Case(model="vgg_mini", layers="dense", amounts=ratios(0.95, 0.98)),
    "mobilenet_v2": Case(model="mobilenet_v2", layers="all", amounts=HALF),
    "fibernet": Case(model="fibernet", layers="all", amounts=HALF),
    "resnet18": Case(model="resnet18", layers=BLOCKS, amounts=ratios(0.3, 0.5)),
    "resnet18-other-classes": Case(
        model="resnet18", layers=BLOCKS, amounts=ratios(0.3), other_classes=True
    ),
    "resnet18-distill": Case(
        model="resnet18", layers=BLOCKS, amounts=DISTILLED, other_classes=True
    ),
}


def timed[T](function: Callable[[], T]) -> tuple[T, float]:
    start = time.process_time()
    return function(), time.process_time() - start


def top1(model: nn.Module, feed: Feed) -> float:
    return 100 * predict(model, feed, torch.channels_last).top1


def tuned(model: nn.Module, data: cases.Data) -> float:
    fit(model := deepcopy(model), data.tuning, data.val, TUNING, tuning=True)
    return top1(model, data.test)


@torch.inference_mode()
def speed_up(original: nn.Module, pruned: nn.Module, batch: torch.Tensor) -> float:
    """The median ratio over alternating calls, so that both meet the same conditions."""

    def seconds(model: nn.Module) -> float:
        start = time.thread_time()
        model(batch)
        return time.thread_time() - start

    return median([seconds(original) / seconds(pruned) for _ in range(24)][3:])


def measure(
    case: Case, model: nn.Module, data: cases.Data, first: dict[str, Any] | None
) -> dict[str, Any]:
    """One seed of a case. The `first` seed tries every criterion of the peer, and fine-tunes."""
    batches, example = data.calibration, data.calibration[0][0]
    ranking, rank_seconds = timed(
        lambda: rank(
            model,
            example,
            criterion="ace-do",
            layers=case.layers,
            gather=lambda collector: collector(model, batches),
        )
    )
    unpruned, rows = top1(model, data.test), {}
    for label, amount in case.amounts.items():
        pruned, remove_seconds = timed(partial(remove, model, ranking, batches, **amount))
        ours = pruned.model
        peers = {
            criterion: timed(partial(peer.prune_like, ours, model, batches, criterion))
            for criterion in ([first[label]["criterion"]] if first else peer.CRITERIA)
        }
        scores = {criterion: top1(theirs, data.test) for criterion, (theirs, _) in peers.items()}
        best = max(scores, key=scores.__getitem__)
        rows[label] = row = {
            "unpruned": unpruned,
            "ours": top1(ours, data.test),
            "peer": scores[best],
            "criterion": best,
            "peers": scores,
            "rank_seconds": rank_seconds,
            "remove_seconds": remove_seconds,
            "peer_seconds": peers[best][1],
        }
        if "budget" in amount:
            row["macs"] = count_macs(ours, example) / count_macs(model, example)
            row["speed_up"] = speed_up(model, ours, example)
        if not first:
            row |= {"ours_tuned": tuned(ours, data), "peer_tuned": tuned(peers[best][0], data)}
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for folder in ("cifar10", "imagenet_sample", "cache"):
        parser.add_argument(folder, type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    torch.set_num_threads(1)
    options.cache.mkdir(parents=True, exist_ok=True)
    results: dict[str, list[dict[str, Any]]] = {name: [] for name in options.cases}
    for seed in range(options.seeds):
        for name, done in results.items():
            case, file = CASES[name], options.cache / f"{name}-{seed}.json"
            if not file.exists():
                if case.model == "resnet18":
                    data = cases.imagenet(
                        options.imagenet_sample, seed, other_classes=case.other_classes
                    )
                    model = cases.pretrained_resnet()
                else:
                    data = cases.cifar(options.cifar10, seed)
                    model = cases.trained_on_cifar(case.model, data, options.cache)
                file.write_text(json.dumps(measure(case, model, data, done[0] if done else None)))
            done.append(json.loads(file.read_text()))
    print(tables(results))


if __name__ == "__main__":
    main()

"""Which architectures can be halved and exported, by ace-ray and by Torch-Pruning.

    python benchmarks/pruning/survey.py RESULTS.json [MODEL ...] [--no-export] [--no-peer]

Weights are random and the criterion is the weights' magnitude, so this tests structure, not
accuracy. Results are kept in the file as they come, so running the command again resumes.
"""

import argparse
import json
import signal
import tempfile
import warnings
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

import timm
import torch
import torch_pruning as tp
from torch import Tensor, nn

import ace_ray
from ace_ray.counting import count_macs
from ace_ray.running import logits_of
from ace_ray.shipping import Card, export

MODELS = """
    convmixer_768_32 convnext_zepto_rms convnextv2_atto cs3darknet_focus_s cspnext_tiny densenet121
    dla46x_c dpn48b eca_resnext26ts efficientnet_lite0 ese_vovnet19b_slim_dw fasternet_t0
    fbnetc_100 focalnet_tiny_srf gernet_s ghostnet_050 hardcorenas_b hgnetv2_b0 hrnet_w18_small
    inception_next_atto inception_v3 lcnet_035 lcnetv2_small legacy_seresnet18 legacy_xception
    mambaout_femto mixnet_s mnasnet_small mobilenetv1_100 mobilenetv2_035 mobilenetv3_small_050
    mobilenetv4_conv_small_035 mobileone_s1 nf_regnet_b0 rdnet_tiny regnetx_002 repghostnet_050
    repvgg_a0 repvit_m0_9 res2next50 resnest14d resnet10t resnetv2_18 rexnet_100 selecsls42
    skresnet18 starnet_s050 tinynet_e tresnet_m xception41p hf/resnet hf/convnext
""".split()  # noqa: SIM905
"""The smallest model of 50 convolutional families in timm, and two from Hugging Face."""

CLASSES = 10
SIZE, SIZES = 64, {"inception_v3": 96}
RATIOS = (0.4, 0.6, 0.8)
"""Each tool gets these in turn, until at most half of the multiply-adds are left."""
PATIENCE = 30
"""CPU seconds for one attempt to prune."""

Pruner = Callable[[nn.Module, Tensor, float], nn.Module]


def build(name: str) -> nn.Module:
    if not name.startswith("hf/"):
        return timm.create_model(name, num_classes=CLASSES)
    import transformers as hf

    if name == "hf/resnet":
        shape = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "layer_type": "basic"}
        return hf.ResNetForImageClassification(hf.ResNetConfig(num_labels=CLASSES, **shape))
    return hf.ConvNextForImageClassification(hf.ConvNextConfig(num_labels=CLASSES))


def awake(model: nn.Module, images: Tensor) -> nn.Module:
    """With no branch silenced by a scale of zero, where a wrong cut would go unseen."""
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if (
                parameter.squeeze().ndim == 1
                and "bias" not in name
                and parameter.abs().max() < 1e-3
            ):
                parameter.uniform_(0.1, 0.3)
        for module in model.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.momentum = 1.0
        model.train()(images)
    return model.eval()


def ours(model: nn.Module, images: Tensor, ratio: float) -> nn.Module:
    return ace_ray.prune(model, [images], ratio=ratio, criterion="magnitude")


def peer(model: nn.Module, images: Tensor, ratio: float) -> nn.Module:
    model = deepcopy(model)
    layers = [m for m in model.modules() if isinstance(m, (nn.Conv2d, nn.Linear))]
    tp.pruner.BasePruner(
        model,
        images[:2],
        importance=tp.importance.GroupMagnitudeImportance(),
        pruning_ratio=ratio,
        ignored_layers=[layer for layer in layers if len(layer.weight) == CLASSES][-2:],
        forward_fn=logits_of,
    ).step()
    return model


def attempt(pruner: Pruner, name: str, model: nn.Module, images: Tensor, ship: bool) -> dict:
    """`kept` is the share of the multiply-adds, and `failure` says why the model does not count."""
    result: dict[str, Any] = {"kept": None, "failure": None}
    step, whole = "prune", count_macs(model, images)
    try:
        for ratio in RATIOS:
            signal.setitimer(signal.ITIMER_VIRTUAL, PATIENCE)
            step, small = "prune", pruner(model, images, ratio)
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            step = "run"
            logits = logits_of(small, images[:2])
            if logits.shape != (2, CLASSES):
                raise ValueError("the classes were cut")
            result.update(ratio=ratio, kept=count_macs(small, images) / whole)
            if result["kept"] <= 0.5:
                break
        else:
            return result | {"failure": "more than half is left"}
        with tempfile.TemporaryDirectory() as folder:
            if pruner is ours:
                step = "load"
                ace_ray.save(small, f"{folder}/small.safetensors")
                loaded = ace_ray.load(build(name), f"{folder}/small.safetensors")
                torch.testing.assert_close(logits_of(loaded, images[:2]), logits)
            if ship:
                step, size = "export", images.shape[-1]
                classes = [str(index) for index in range(CLASSES)]
                card = Card(classes=classes, size=size, resize=size, mean=(0,) * 3, std=(1,) * 3)
                export(small, card, f"{folder}/small.onnx")
    except Exception as error:
        result["failure"] = f"{step}: {type(error).__name__}: {str(error).partition(chr(10))[0]}"
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return result


def give_up(*_: object) -> None:
    raise TimeoutError(f"no result in {PATIENCE} CPU seconds")


def table(results: dict[str, dict[str, dict]]) -> str:
    def cell(result: dict) -> str:
        kept = f"{result['kept']:.2f} at {result['ratio']}" if result["kept"] else ""
        return "; ".join(filter(None, (kept, (result["failure"] or "")[:110])))

    tools = list(next(iter(results.values())))
    rows = [[name, *map(cell, row.values())] for name, row in results.items()]
    passed = [sum(not row[tool]["failure"] for row in results.values()) for tool in tools]
    rows.append(["Passed", *(f"{count} of {len(results)}" for count in passed)])
    lines = [["Model", *tools], ["---"] * (1 + len(tools)), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--no-export", action="store_true")
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGVTALRM, give_up)
    tools = {"ace-ray": ours} | ({} if options.no_peer else {"Torch-Pruning": peer})
    results = json.loads(options.results.read_text()) if options.results.exists() else {}
    for name in options.models:
        row = results.setdefault(name, {})
        if missing := [tool for tool in tools if tool not in row]:
            torch.manual_seed(0)
            images = torch.randn(8, 3, *[SIZES.get(name, SIZE)] * 2)
            model = awake(build(name), images)
            for tool in missing:
                row[tool] = attempt(tools[tool], name, model, images, not options.no_export)
            options.results.write_text(json.dumps(results, indent=1))
    print(table({name: {tool: results[name][tool] for tool in tools} for name in options.models}))


if __name__ == "__main__":
    main()

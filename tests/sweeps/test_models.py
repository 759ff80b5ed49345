"""What a model's keys hold, and what `plan` refuses. The side process's stages run in this one."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import save_file

import ace_ray
import models
from ace_ray.images import Seen, decode_entries
from ace_ray.shipping import Card, to_bytes
from sweeps.errors import BrokenModel, SweepError
from sweeps.execution.preparing import prepare
from sweeps.home import Home
from sweeps.planning.state import SweepState
from sweeps.spec.loading import load, to_yaml
from sweeps.stages.context import Context
from sweeps.stages.nets import Start
from sweeps.stages.probe import where_last_seen
from sweeps.stages.weights import seen_by
from sweeps.store.keys import digest

WRAPPER = """
import sys, pathlib
sys.path.append(str(pathlib.Path(__file__).parents[1] / "lib"))

def build(num_classes):
    import our_blocks
    return our_blocks.build(num_classes)

def score(layer):
    import our_scores
    return our_scores.score(layer)
"""


class InThisProcess:
    def run(self, stage, context):
        try:
            return stage.perform(context)
        except (ValueError, BrokenModel) as error:
            return error


@pytest.fixture
def project(project, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(project.folder / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.chdir(project.folder)
    spec = "data: {source: photos, size: 8}\nmodels: [net.py:build]"
    return project.with_photos(per_class=12).write("sweep.yaml", spec)


def prepared(project, *overrides, download=False):
    home = Home(project.folder / "runs")
    state = SweepState(load("sweep.yaml", overrides), home.store(), home.cache)
    prepare(state, InThisProcess(), download)
    return state


def start(state, size=8):
    [variant] = state.variants
    return Start(net=variant.inspections[size].net, weights=variant.weights, seed=0)


def loaded(state, size=8):
    return start(state, size).load(Context(store=state.store)).eval()


def cache(project, repo, commit, net):
    root = project.folder / "hub" / f"models--{repo.replace('/', '--')}"
    for folder in (f"snapshots/{commit * 40}", "refs"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    save_file(net.state_dict(), root / "snapshots" / (commit * 40) / "model.safetensors")
    (root / "snapshots" / (commit * 40) / "config.json").write_text("{}")
    (root / "refs" / "main").write_text(commit * 40)
    return net


@pytest.mark.parametrize(
    ("name", "option", "repo"),
    [
        ("net.py:build", "weights: hf:me/net", "me/net"),
        ("timm/test_resnet", "pretrained: true", "timm/test_resnet.r160_in1k"),
    ],
)
@pytest.mark.slow
def test_keys_hold_the_revision_and_the_store_serves_offline(project, name, option, repo):
    entry, keys = f"models=[{{name: '{name}', {option}}}]", []
    with pytest.raises(SweepError, match=f"hf:{repo} is not in .* `ace-ray plan SWEEP --download`"):
        prepared(project, entry)
    for commit in "ab":
        published = cache(project, repo, commit, models.architecture(name, 3, 8))
        state = prepared(project, entry)
        assert torch.equal(next(loaded(state).parameters()), next(published.parameters()))
        keys.append(digest(start(state)))
    assert keys[0] != keys[1]

    shutil.rmtree(project.folder / "hub")
    assert digest(start(prepared(project, entry, download=True))) == keys[1]
    assert loaded(prepared(project, entry, "data.size=16", download=True), 16)


def test_weights_that_do_not_fit_are_refused_before_any_training(project):
    torch.save(models.build("fibernet", 3, 32).state_dict(), "other.pt")
    with pytest.raises(SweepError, match=r"net.py:build: the weights do not fit"):
        prepared(project, "models=[{name: 'net.py:build', weights: other.pt}]")


@pytest.mark.parametrize("name", ["timm/test_resnt", "timm/test_resnet.r160_in1"])
def test_a_slip_in_one_of_timms_names_gets_a_suggestion(project, name):
    with pytest.raises(SweepError, match="Did you mean timm/test_resnet"):
        prepared(project, f"models={name}")


def test_a_model_has_its_own_sizes_and_training_settings(project):
    own = "{name: 'net.py:build', label: own, size: [6, 10], train: {lr: 0.001, freeze: true}}"
    edits = [f"models=[net.py:build, {own}]", "train={lr: 0.5, epochs: 2}"]
    state = prepared(project, *edits)
    assert [list(each.inspections) for each in state.variants] == [[8], [6, 10]]
    assert [(each.train.lr, each.train.epochs) for each in state.variants] == [
        ([0.5], [2]),
        ([0.001], [2]),
    ]
    facts = state.variants[1].inspections[6].result(state.store)
    assert (facts.feature_values, facts.bytes > 0) == (32, True)
    assert facts.activations == 8 * 6 * 6 + 40 + 3

    project.write("again.yaml", to_yaml(state.spec, defaults=True))
    again = load("again.yaml")
    assert again.models[1].training(again.train).epochs == [2]


def test_one_training_under_two_labels_is_refused(project):
    with pytest.raises(SweepError, match="are the same model"):
        prepared(project, "models=[vgg_mini, {name: vgg_mini, label: b, size: [16, 8]}]")


@pytest.fixture
def wrapped(project):
    for folder in ("lib", "mine"):
        (project.folder / folder).mkdir()
    (project.folder / "net.py").rename("lib/our_blocks.py")
    project.write("lib/our_scores.py", "score = lambda layer: layer.bias")
    project.write("mine/net.py", WRAPPER)
    return ["models=mine/net.py:build", "prune.criteria=mine/net.py:score"]


def test_outside_code_is_keyed_and_never_gets_another_versions_weights(project, wrapped):
    before = prepared(project, *wrapped)
    assert digest(start(prepared(project, *wrapped))) == digest(start(before))

    blocks = project.folder / "lib/our_blocks.py"
    text = blocks.read_text()
    blocks.write_text(text.replace("ReLU", "Sigmoid"))
    with pytest.raises(SweepError, match=r"our_blocks\.py, which has changed"):
        start(before).net.skeleton(Context(store=before.store))
    assert digest(start(prepared(project, *wrapped))) != digest(start(before))

    blocks.write_text(text)
    assert loaded(before)
    assert digest(start(prepared(project, *wrapped))) == digest(start(before))


def test_a_moved_project_keeps_its_keys_and_finds_its_code_again(project, wrapped):
    before = start(prepared(project, *wrapped))
    Path("moved").mkdir()
    for folder in ("mine", "lib"):
        Path(folder).rename(f"moved/{folder}")
    context = Context(store=Home(project.folder / "runs").store())
    with pytest.raises(SweepError, match="fails without the code from outside its folder"):
        before.net.skeleton(context)
    assert digest(start(prepared(project, "models=moved/mine/net.py:build"))) == digest(before)
    assert where_last_seen(before.net, context.store).skeleton(context)


def test_a_criterions_outside_code_is_keyed_apart_from_the_models(project, wrapped):
    before = prepared(project, *wrapped)
    project.write("lib/our_scores.py", "score = lambda layer: -layer.bias")
    after = prepared(project, *wrapped)
    assert after.variants[0].criteria != before.variants[0].criteria
    assert digest(start(after)) == digest(start(before))


def test_a_model_without_outside_code_keeps_the_key_that_it_had(project):
    net = start(prepared(project)).net
    code = {"name": net.code.name, "sources": net.code.sources}
    assert digest(net) == digest({"code": code, "options": net.options, "classes": 3, "size": 8})


def test_a_softmax_is_dropped_under_a_new_key_or_refused(project):
    text = (project.folder / "net.py").read_text()
    plain = loaded(prepared(project))
    project.write("net.py", text.replace("num_classes),\n", "num_classes), nn.Softmax(1),\n"))
    state, images = prepared(project), torch.randn(2, 3, 8, 8)
    assert start(state).net.drops_softmax
    assert torch.equal(loaded(state)(images), plain(images))

    hook = "\n    net.register_forward_hook(lambda *io: io[2].softmax(1))\n    return net"
    project.write("net.py", text.replace("return nn", "net = nn") + hook)
    with pytest.raises(ValueError, match=r"net.py, line \d+: the model ends in a softmax"):
        prepared(project)


def export_pruned(name, classes, size=8, seen=""):
    torch.manual_seed(0)
    batches = [(torch.randn(8, 3, size, size), torch.zeros(8, dtype=torch.long))]
    net = models.build(name, len(classes), size).eval()
    small = ace_ray.prune(net, batches, ratio=0.5, criterion="magnitude").eval()
    card = Card(classes=classes, size=size, resize=size, mean=[0.5] * 3, std=[0.2] * 3, seen=seen)
    Path("small.safetensors").write_bytes(to_bytes(small, card))
    return small


@pytest.mark.parametrize(
    "classes",
    [["blue", "green", "red"], ["red", "blue", "green"], ["red", "pink"], ["a", "b", "c", "blue"]],
)
def test_a_pruned_export_comes_back_with_each_class_that_it_knows(project, classes):
    small, images = export_pruned("net.py:build", classes), torch.randn(2, 3, 8, 8)
    state = prepared(project, "models=[{name: 'net.py:build', weights: small.safetensors}]")
    net = loaded(state)
    assert net[0].out_channels == 4 and net(images).shape == (2, 3)
    for place, name in enumerate(state.data.catalogue.classes):
        if name in classes:
            theirs = small(images)[:, classes.index(name)]
            torch.testing.assert_close(net(images)[:, place], theirs)
    assert start(state).viewer(state.store).std == (0.2,) * 3


def test_an_export_for_another_architecture_or_size_is_refused(project):
    export_pruned("vgg_mini", ["blue", "green", "red"])
    entry = "models=[{{name: '{}', weights: small.safetensors}}]"
    with pytest.raises(SweepError, match="belong to another architecture"):
        prepared(project, entry.format("net.py:build"))
    with pytest.raises(SweepError, match="with these weights, on 16 px images"):
        prepared(project, entry.format("vgg_mini"), "data.size=16")


@pytest.mark.parametrize("stored", [False, True])
def test_weights_pass_on_what_they_trained_on(project, stored):
    entries = prepared(project).data.catalogue.entries
    facts = decode_entries(entries, 8).facts
    seen = Seen.of(facts[:5])
    small = export_pruned("net.py:build", ["blue", "green", "red"], seen=seen.to_text())
    if stored:
        ace_ray.save(small, "model.safetensors")
        card = {"size": 8, "resize": 8, "mean": [0] * 3, "std": [1] * 3, "seen": seen.to_text()}
        project.write("net.json", json.dumps({"net": {"classes": 3}, "card": card}))
    file = "model" if stored else "small"
    state = prepared(project, f"models=[{{name: 'net.py:build', weights: {file}.safetensors}}]")
    assert seen_by(state.variants[0].weights, state.store) == seen
    assert torch.equal(loaded(state)[0].weight, small[0].weight)

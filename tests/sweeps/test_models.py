"""What a model's keys hold, and what `plan` refuses. The side process's stages run in this one."""

import shutil
import sys

import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import save_file

import models
from sweeps.errors import BrokenModel, SweepError
from sweeps.execution.preparing import prepare
from sweeps.home import Home
from sweeps.planning.state import SweepState
from sweeps.spec.loading import load, to_yaml
from sweeps.stages.context import Context
from sweeps.stages.nets import Start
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
    assert state.variants[1].inspections[6].result(state.store).head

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


def test_so_is_what_a_criterion_imports_and_the_model_keeps_its_key(project, wrapped):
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

import json
import re
import subprocess
import sys

import jsonschema
import pytest
import yaml

from sweeps import ready
from sweeps.errors import SweepError
from sweeps.spec.loading import load, to_yaml
from sweeps.spec.schema import Spec

CLEAN = """\
name: beetles
data:
  source: ./photos
  split: {train: 0.7, val: 0.1, test: 0.15, calibration: 0.05}
models: [resnet18]
train: {lr: [0.0001], optimizer: [adamw], batch_size: 10}
prune:
  criteria: [ace-do]
  ratios: [0.07]
  layers: dense
"""
LEAST = "data: {source: digits}\nmodels: vgg_mini\n"


@pytest.fixture
def read(tmp_path):
    def read(text, *overrides):
        (tmp_path / "sweep.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load(str(tmp_path / "sweep.yaml"), overrides)

    return read


@pytest.mark.parametrize(
    "typed",
    [
        CLEAN.replace("[0.0001]", "1e-4"),
        CLEAN.replace("[0.07]", "7%").replace("train: 0.7", "train: 70 %"),
        CLEAN.replace("[resnet18]", "ResNet18").replace("adamw", "AdamW"),
        CLEAN.replace("ace-do", "ACE_DO").replace("dense", "Dense"),
        CLEAN.replace("batch_size: 10", "Batch-Size: 010").replace("models", "MODELS"),
        CLEAN.replace("[resnet18]", "[{name: resnet18}, resnet18]") + "timing:\n",
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
    ],
)
def test_a_spec_as_people_type_it_equals_the_clean_one(read, typed):
    assert read(typed).model_dump() == read(CLEAN).model_dump()


def test_paths_follow_the_file_and_overrides_follow_the_shell(read, tmp_path, monkeypatch):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    monkeypatch.setenv("HOME", str(elsewhere))
    (tmp_path / "Net.py").write_text("def build(n): ...")
    assert read(CLEAN).data.source == str(tmp_path / "photos")
    assert read(CLEAN.replace("./", "~/")).data.source == str(elsewhere / "photos")
    assert read(CLEAN, "data.source=a: #b").data.source == str(elsewhere / "a: #b")
    spec = read(CLEAN.replace("resnet18", '"Net.py:build"'), "train.lr=[1e-2, 1]", "prune=")
    assert (spec.models[0].name, spec.train.lr) == (f"{tmp_path}/Net.py:build", [0.01, 1])
    assert spec.prune is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LEAST + "train:\n  epoch: 3", "line 4: train.epoch: unknown key. Did you mean epochs?"),
        (LEAST + "repeats: 1\nRepeats: 2", "line 4: repeats is given twice"),
        (
            LEAST + "train: {optimizer: adm}",
            "train.optimizer: 'adm' is not known. Did you mean adam",
        ),
        (LEAST + "train:\n  lr: 0,1", "line 4: train.lr: '0,1' is not a number"),
        (LEAST + "train: {lr: nan}", "train.lr: must be a finite number"),
        (LEAST + "prune: {ratios: 50}", "prune.ratios: a share must be below 1, not 50. Did you"),
        (LEAST + "prune: {criteria: magnitud}", "Did you mean magnitude?"),
        (LEAST + "prune: {layers: dence}", "Did you mean dense?"),
        (LEAST + "prune: {budgets: [{}]}", "a budget is either"),
        (LEAST + "name: ../up", "name: '../up' cannot name a folder"),
        (LEAST + "name: Store", "its own files"),
        (LEAST + "a: &a [x, x]\nb: &b [*a, *a]\n? [*b, *b]\n: 1", "a key must be a single word"),
        (LEAST + "repeats: 1000000000", "the limit is 20,000"),
        (LEAST + "train: {lr: [1", "not YAML"),
        (LEAST.replace("vgg_mini", "vgg_mni"), "Did you mean vgg_mini?"),
        (LEAST.replace("vgg_mini", "gone.py:build"), "does not exist"),
        ("data: {source: digits, size: 25}\nmodels: fibernet", "data.size: "),
        ("data: {source: x, split: {train: .7, val: .1, test: .1}}", "add up to 0.9"),
        ("models: vgg_mini", "data: this key is required"),
        ("", "must hold keys and values"),
        ("a: &a [*a]", "too deeply nested"),
    ],
)
def test_a_wrong_spec_is_refused_with_its_place_and_cause(read, text, message):
    with pytest.raises(SweepError) as error:
        read(text)
    assert message in str(error.value)


def test_a_wrong_override_is_named(read):
    with pytest.raises(SweepError, match=r"^train.lrr=1: train.lrr: unknown key. Did you mean lr"):
        read(LEAST, "train.lrr=1")


@pytest.mark.parametrize("name", ready.files())
def test_a_ready_made_sweep_fits_the_schema_and_survives_being_written_out(read, name):
    spec = load(name, ["data.source=digits"])
    assert spec.name == name
    assert read(to_yaml(spec)) == spec
    assert to_yaml(read(to_yaml(spec, defaults=True)), defaults=True) == to_yaml(
        spec, defaults=True
    )
    # Editors read YAML 1.2, in which 1e-3 is a number.
    given = yaml.safe_load(re.sub(r"(\d)e-", r"\1.0e-", ready.find(name).read_text()))
    jsonschema.validate(given, Spec.model_json_schema())


def test_a_sweep_on_private_data_asks_for_its_path():
    with pytest.raises(SweepError, match=r"add data\.source=PATH"):
        load("fibernet-sisal")


def test_the_shipped_schema_is_current_and_refuses_unknown_keys():
    schema = json.loads((ready.find("demo").parent.parent / "schema.json").read_text())
    assert schema == Spec.model_json_schema(), "ace-ray schema > sweeps/schema.json"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(LEAST + "train: {epoch: 1}"), schema)


def test_a_spec_is_checked_without_heavy_imports():
    code = (
        "import sys, sweeps.cli, sweeps.spec.loading as f; f.load('both-papers');"
        "print({'torch', 'ray', 'mlflow', 'pandas', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_ready_made_sweep_is_copied_but_overwrites_nothing(project):
    assert "fibernet-t-small" in project.run("sweeps")
    project.run("sweeps", "demo", "--out", "mine.yaml")
    assert load(str(project.folder / "mine.yaml")) == load("demo")
    assert "exists" in project.run("sweeps", "fibernet-t", "--out", "mine.yaml", status=2)
    assert "Did you mean mine.yaml?" in project.run("run", "mine.yml", status=2)


@pytest.mark.parametrize(
    ("typed", "name"),
    [("photos", "photos"), ("./my.set/", "my.set"), ("store", "store-images"), ("a.tar.gz", "a")],
)
def test_a_source_of_images_is_a_sweep_that_searches(tmp_path, monkeypatch, typed, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / typed).touch() if typed.endswith("gz") else (tmp_path / typed).mkdir()
    spec = load(typed, ["effort=Quick"])
    assert (spec.name, spec.models, spec.repeats, spec.effort) == (name, [], 1, "quick")
    assert spec.data.source == str(tmp_path / typed)
    (tmp_path / "again.yaml").write_text(to_yaml(spec, defaults=True))
    again = load("again.yaml")
    assert again == spec and not again.train.model_fields_set


def test_models_auto_is_the_default_and_stands_alone(read):
    assert read("data: {source: digits}\nmodels: auto") == read("data: {source: digits}")
    for text in ("models: [auto, resnet18]", "prune: {ratios: 0.5}", "train: {lr: [1, 2]}"):
        with pytest.raises(SweepError, match="search"):
            read(f"data: {{source: digits}}\n{text}")

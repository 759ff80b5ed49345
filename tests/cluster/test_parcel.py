import shutil
from pathlib import Path

import pytest

from ace_ray import images
from sweeps.errors import SweepError
from sweeps.planning.variants import variants
from sweeps.remote import fetching, parcel
from sweeps.remote.config import ClusterFile, Settings
from sweeps.remote.head import Head
from sweeps.spec.loading import load
from sweeps.spec.schema import Resources
from sweeps.store.store import Store

needs_rsync = pytest.mark.skipif(not shutil.which("rsync"), reason="needs rsync")
SWEEP = """
data: {source: photos, size: 8, per_class: 5, group: '/(\\d)'}
models:
  - mine/net.py:build
  - {name: "mine/net.py:build", label: warm, weights: [mine/w.safetensors, saved]}
  - {name: vgg_mini, weights: "hf:some/repo"}
train: {lr: [1e-4, 1e-3], patience: [null, 2]}
prune: {criteria: [ace, "mine/net.py:score"], finetune: {epochs: 1}}
resources: {cpus: 2}
"""


@pytest.fixture
def laptop(project):
    for folder in ("mine", "mine/parts", "saved"):
        (project.folder / folder).mkdir()
    project.with_photos(per_class=12).write("sweep.yaml", SWEEP)
    project.write("mine/net.py", "from parts.blocks import build, score").write("mine/secret", "")
    (project.folder / "mine/parts/blocks.py").write_bytes(b"# coding: latin-1\n# \xe9")
    project.write("mine/w.safetensors", "1").write("mine/config.json", "{}")
    return project.write("saved/model.safetensors", "2").folder


@pytest.fixture
def head(tmp_path):
    """The real rsync and shell, with an `ssh` that stays on this machine."""
    (home := tmp_path / "head").mkdir()
    settings = Settings(store=f"{tmp_path}/our store", home="~/it's $HOME", resources={"gpus": 0.5})
    ssh = tmp_path / "ssh"
    ssh.write_text('shift; cd; exec sh -c "$*"')
    file = ClusterFile(path=tmp_path, launcher={}, settings=settings)
    return Head(file=file, target="head", ssh=["env", f"HOME={home}", "sh", str(ssh)])


def keys(spec):
    return {
        variant.label: (variant.inspections[8].key, variant.weights and variant.weights.key)
        for variant in variants(spec, "abc", Store(str(Path(spec.data.source).parent / "no store")))
    }


@needs_rsync
def test_a_shipped_sweep_is_the_same_sweep_without_the_laptop(laptop, head, tmp_path):
    spec = load(str(laptop / "sweep.yaml"))
    expected = keys(spec)
    file = parcel.ship(spec, "digits", head)
    shutil.rmtree(laptop)

    shipped = load(file)
    assert file.startswith(f"{tmp_path}/head/it's $HOME/")
    assert keys(shipped) == expected
    assert (shipped.name, shipped.train) == (spec.name, spec.train)
    assert shipped.prune.finetune.model_fields_set == {"epochs"}
    assert shipped.resources == Resources(cpus=2, gpus=0.5)
    assert not list(tmp_path.glob("head/**/secret"))


def test_sending_without_rsync_names_it(laptop, head, monkeypatch):
    monkeypatch.setenv("PATH", str(laptop))
    with pytest.raises(SweepError, match="needs rsync"):
        parcel.ship(load(str(laptop / "sweep.yaml")), "digits", head)


@needs_rsync
def test_an_edit_gets_files_of_its_own(laptop, head):
    first = parcel.ship(load(str(laptop / "sweep.yaml")), "digits", head)
    before = keys(load(first))
    assert parcel.ship(load(str(laptop / "sweep.yaml")), "digits", head) == first
    (laptop / "mine/parts/blocks.py").write_text("edited = True")
    second = parcel.ship(load(str(laptop / "sweep.yaml")), "digits", head)
    assert keys(load(first)) == before != keys(load(second))


def test_images_are_uploaded_once_and_read_back_the_same(laptop, head, tmp_path):
    spec = load(str(laptop / "sweep.yaml"))
    source = parcel.upload_images(spec, head, tmp_path / "cache", print)
    written = {file: file.stat().st_ctime_ns for file in tmp_path.glob("our store/**/*")}
    assert parcel.upload_images(spec, head, tmp_path / "another cache", print) == source
    assert written == {file: file.stat().st_ctime_ns for file in tmp_path.glob("our store/**/*")}

    here, there = (
        images.survey(each, tmp_path / "cache", group=spec.data.group, per_class=5)
        for each in (spec.data.source, source)
    )
    assert there.digest == here.digest and len(there.entries) == 15


def test_an_upload_keeps_the_default_size_of_its_source(laptop):
    spec = load(str(laptop / "sweep.yaml"), ["data={source: 'imagenet50:/data'}"])
    assert load(str(parcel.lay_out(spec, "s3://b/up", Resources(), laptop))).data.sizes == [224]


def test_which_sources_are_uploaded():
    local = ["/photos", "file:///photos", "imagenet50:/data"]
    elsewhere = ["digits", "cifar10", "s3://b/photos", "imagenet50:s3://b/data"]
    assert list(filter(parcel.is_on_this_disk, local + elsewhere)) == local


def test_a_model_in_a_folder_store_is_read_through_the_head(head, tmp_path):
    (folder := tmp_path / "it's 100%").mkdir()
    (folder / "net.json").write_bytes(b"\xff{}")
    assert fetching.read_from(head, folder.as_uri(), "net.json") == b"\xff{}"

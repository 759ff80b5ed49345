import re
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from ray.autoscaler._private.util import prepare_config, validate_config

from sweeps.errors import SweepError
from sweeps.execution.ray.resources import Request, fit, startable
from sweeps.remote.config import ClusterFile
from sweeps.remote.head import Head
from sweeps.spec.schema import Resources

CHECKOUT = Path(__file__).parents[2]
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())


def read(name):
    return yaml.safe_load((CHECKOUT / name).read_text())


@pytest.fixture(params=["cluster.yaml", "cluster-lab.yaml"])
def config(request):
    return read(request.param)


def test_it_passes_rays_schema(config):
    validate_config(prepare_config(config))


def test_it_mounts_all_that_installing_needs(config):
    packages = PROJECT["tool"]["setuptools"]["packages"]["find"]["include"]
    project = PROJECT["project"]
    needed = {name.rstrip("*") for name in packages} | {"pyproject.toml", project["readme"]}
    needed |= set(project.get("license-files", []))
    assert config["file_mounts"] == {f"~/ace-ray/src/{name}": f"./{name}" for name in needed}


def test_its_pins_are_versions_that_the_project_accepts(config):
    pins = dict(re.findall(r"(\S+)==(\S+)", " ".join(config["head_setup_commands"])))
    assert {"ray", "mlflow", "torch", "torchvision"} <= pins.keys()
    for requirement in map(Requirement, PROJECT["project"]["dependencies"]):
        if requirement.name in pins:
            assert pins[requirement.name] in requirement.specifier


def test_nothing_listens_in_public(config):
    commands = " ".join(config["head_start_ray_commands"])
    assert re.findall(r"host[ =](\S+)", commands) == ["127.0.0.1"] * 2
    assert config["auth_mode"] == "token"
    assert "security_group" not in config["provider"]


def test_aws_asks_for_a_gpu_while_it_has_only_a_head():
    config = prepare_config(read("cluster.yaml"))
    head, workers = (config["available_node_types"][name] for name in ("head", "gpu"))
    assert "GPU" not in head["resources"] and workers["min_workers"] == 0
    assert workers["node_config"]["InstanceMarketOptions"] == {"MarketType": "spot"}
    nodes = [Request(cpus=4, gpus=0), *startable(config)]
    assert fit(Resources(), 30, nodes) == Request(cpus=1, gpus=0.125)
    assert fit(Resources(), 1, nodes) == Request(cpus=8, gpus=1)


@pytest.mark.parametrize("name", ["cluster.yaml", "cluster-lab.yaml"])
def test_the_store_must_be_edited_or_given(name):
    with pytest.raises(SweepError, match=r"metadata\.ace-ray\.store: replace EDIT"):
        ClusterFile.read(CHECKOUT / name)
    assert ClusterFile.read(CHECKOUT / name, "s3://mine").settings.store == "s3://mine"


LAB = "provider: {type: local, head_ip: 127.0.0.1}\nauth: {ssh_user: me}\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is no cluster file"),
        ("data: {source: digits}", "is no cluster file"),
        ("a: [", "is not YAML"),
        (LAB, "metadata.ace-ray.store: Field required"),
        (LAB + "metadata: {ace-ray: {store: runs}}", "absolute path that every node mounts"),
        (LAB + "metadata: {ace-ray: {stor: /s}}", "stor: unknown key. Did you mean store"),
        (LAB + "metadata: {ace-ray: {store: /s, resources: {gpus: 1.5}}}", "gpus: above 1"),
    ],
)
def test_a_bad_cluster_file_names_the_cause(tmp_path, text, message):
    (tmp_path / "cluster.yaml").write_text(text)
    with pytest.raises(SweepError, match=message):
        ClusterFile.read(tmp_path / "cluster.yaml")


def test_a_lab_is_reached_by_its_outside_address_and_proxy(tmp_path):
    config = read("cluster-lab.yaml")
    config["provider"]["external_head_ip"] = "gate"
    config["auth"] |= {"ssh_user": "me", "ssh_proxy_command": "ssh -W %h:%p jump"}
    (tmp_path / "lab.yaml").write_text(yaml.safe_dump(config))
    head = Head.of(ClusterFile.read(tmp_path / "lab.yaml", "/store"))
    assert head.target == "me@gate"
    assert "-oProxyCommand=ssh -W %h:%p jump" in head.ssh

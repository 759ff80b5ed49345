"""A local run on a machine that seems to have a network, with every socket call traced."""

import ipaddress
import re
import shutil
import subprocess

import pytest

# The route leads to a cable whose other end is in the same namespace, so nothing can leave it.
NETWORK = """
ip link set lo up && ip link add eth0 type veth peer name loose && ip link set loose up &&
ip address add 192.0.2.2/24 dev eth0 && ip link set eth0 up && ip route add default via 192.0.2.1
"""
# What a sandbox around the tests may have set, and the product must not rely on.
HELP = [
    *("RAY_USAGE_STATS_ENABLED", "RAY_USAGE_STATS_REPORT_URL", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"),
    *("MLFLOW_DISABLE_TELEMETRY", "MLFLOW_MODEL_CATALOG_URI", "ORT_DISABLE_TELEMETRY"),
    *("DO_NOT_TRACK", "HF_HUB_OFFLINE", "XDG_CACHE_HOME", "CI", "PYTEST_CURRENT_TEST"),
]
SPEC = """
data: {source: photos, size: 8}
repeats: 1
models: net.py:build
train: {epochs: 1}
prune: {criteria: ace, layers: dense}
"""


def traced(log, then='"$@"'):
    strace = ["strace", "-f", "--seccomp-bpf", "-qq", "-o", log, "-e", "signal=none"]
    calls = ["-e", "trace=connect,bind,sendto,sendmsg,sendmmsg"]
    alone = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    return [*alone, "sh", "-c", f"{NETWORK.strip()} && {then}", "sh", *strace, *calls]


def addresses(log):
    found = re.findall(r'(\w+)\(.*?(?:inet_addr\(|AF_INET6, )"([^"]+)"', log.read_text())
    parsed = {(call, ipaddress.ip_address(address)) for call, address in found}
    return {(call, getattr(ip, "ipv4_mapped", None) or ip) for call, ip in parsed}


@pytest.fixture
def project(project, new_project):
    tools = all(map(shutil.which, ["unshare", "ip", "strace"]))
    if not tools or subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        pytest.skip("needs root, iproute2 and strace")
    project.env = dict.fromkeys(HELP) | {"HOME": str(new_project().folder)}
    return project.with_photos().write("sweep.yaml", SPEC)


@pytest.mark.slow
def test_a_run_and_its_ui_use_loopback_alone(project):
    run_log, ui_log = project.folder / "run.trace", project.folder / "ui.trace"
    project.run("run", "sweep.yaml", prefix=traced(run_log))
    search = "http://127.0.0.1:5000/api/2.0/mlflow/experiments/get-by-name?experiment_name=sweep"
    visit = f"curl -sS --retry 60 --retry-delay 1 --retry-connrefused '{search}' 2>/dev/null"
    page = project.run("ui", prefix=traced(ui_log, then=f'{{ "$@" & {visit}; }}'))
    assert '"name": "sweep"' in page
    for log in (run_log, ui_log):
        used = addresses(log)
        assert "bind" in {call for call, _ in used}
        assert {(call, str(ip)) for call, ip in used if not ip.is_loopback} == set()

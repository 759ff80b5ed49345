"""The head node, over SSH."""

import io
import os
import shlex
import shutil
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sweeps import environment
from sweeps.errors import SweepError
from sweeps.remote.config import ClusterFile

LOOPBACK = "127.0.0.1"
SSH_OPTIONS = {
    "ConnectTimeout": "20",
    "ExitOnForwardFailure": "yes",
    "LogLevel": "ERROR",
    "ServerAliveInterval": "15",
    "StrictHostKeyChecking": "accept-new",
    "ControlPath": "none",  # a tunnel on a shared connection would outlive us
}


class Unreachable(SweepError):
    pass


@dataclass(frozen=True, kw_only=True)
class Head:
    file: ClusterFile
    target: str  # user@host
    ssh: list[str]

    @classmethod
    def of(cls, file: ClusterFile) -> Head:
        provider, options = file.launcher["provider"], dict(SSH_OPTIONS)
        if "head_ip" in provider:
            # Ray's own record of such a cluster lies in /tmp, and is gone after a reboot.
            host = provider.get("external_head_ip", provider["head_ip"])
            auth = file.launcher["auth"]
        else:
            host, auth = ask_the_launcher(file)
            options["UserKnownHostsFile"] = os.devnull  # a cloud gives an address out again
        if proxy := auth.get("ssh_proxy_command"):
            options["ProxyCommand"] = proxy
        if key := auth.get("ssh_private_key"):
            options |= {"IdentityFile": f'"{Path(key).expanduser()}"', "IdentitiesOnly": "yes"}
        ssh = ["ssh", *(f"-o{name}={value}" for name, value in options.items())]
        return cls(file=file, target=f"{auth['ssh_user']}@{host}", ssh=ssh)

    def read(self, path: str) -> bytes:
        return self._run([*self.ssh, self.target, f"cat {quoted(path)}"])

    def send(self, folder: Path, destination: str) -> str:
        """Copies the files that the head lacks, by name, and returns where they now lie."""
        if not shutil.which("rsync"):
            raise SweepError("sending files to the head needs rsync: install it on this machine")
        there = quoted(destination)
        made = self._run([*self.ssh, self.target, f"mkdir -p {there} && cd {there} && pwd"])
        # Its name goes through the shell that we quote for; versions of rsync differ in theirs.
        rsync = ["rsync", "-rL", "--ignore-existing", f"--rsync-path=cd {there} && rsync"]
        self._run([*rsync, "--rsh", shlex.join(self.ssh), f"{folder}/", f"{self.target}:."])
        return made.decode().splitlines()[-1]  # a login script may have printed before it

    @contextmanager
    def tunnel(self, port: int, local: int | None = None) -> Iterator[Tunnel]:
        """Forwards a port of this machine's loopback to one of the head's."""
        local = local or _free_port()
        environment.bypass_proxy(LOOPBACK)
        # `cat` ends when its input closes, so the tunnel ends with us even after kill -9.
        forward = ["-L", f"{LOOPBACK}:{local}:{LOOPBACK}:{port}", self.target, "echo open; cat"]
        pipe = subprocess.PIPE
        with subprocess.Popen([*self.ssh, *forward], stdin=pipe, stdout=pipe, stderr=pipe) as ssh:
            assert ssh.stdout and ssh.stderr
            try:
                if b"open\n" not in ssh.stdout:
                    raise self._failure(ssh.stderr.read())
                yield Tunnel(url=f"http://{LOOPBACK}:{local}", process=ssh)
            finally:
                ssh.terminate()

    def _run(self, command: list[str]) -> bytes:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
        if done.returncode:
            raise self._failure(done.stderr)
        return done.stdout

    def _failure(self, said: bytes) -> Unreachable:
        cause = " ".join(said.decode(errors="replace").split())
        return Unreachable(f"{self.target}, the head of {self.file.path}: {cause}")


@dataclass(frozen=True, kw_only=True)
class Tunnel:
    url: str
    process: subprocess.Popen


def quoted(path: str) -> str:
    """A path for the head's shell, which expands a leading ~ alone."""
    return f"~/{shlex.quote(path[2:])}" if path.startswith("~/") else shlex.quote(path)


def ask_the_launcher(file: ClusterFile) -> tuple[str, dict[str, str]]:
    """The head's address, and the key that `ray up` made for it."""
    from ray.autoscaler import sdk

    launcher, auth = file.launcher, file.launcher["auth"]
    try:
        with redirect_stdout(io.StringIO()):
            host = sdk.get_head_node_ip(launcher)
            if "ssh_private_key" in auth:
                return host, auth
            if launcher["provider"]["type"] != "aws":
                return host, sdk.bootstrap_config(launcher)["auth"]
            key = Path.home() / ".ssh" / f"{_ec2_key_pair(launcher)}.pem"
    except Exception as error:  # each cloud's SDK has errors of its own
        raise Unreachable(
            f"cannot find the head of {file.path}: {error}\nStart it with: ray up {file.path}"
        ) from error
    if not key.is_file():
        raise SweepError(
            f"the head of {file.path} opens to the key {key}, which is not on this machine: "
            "copy it from the one that ran `ray up`"
        )
    return host, auth | {"ssh_private_key": str(key)}


def _ec2_key_pair(launcher: dict[str, Any]) -> str:
    """The head's. Asked for a key that this machine lacks, Ray would make a new pair."""
    import boto3

    provider = launcher["provider"]
    ec2 = boto3.client("ec2", provider["region"], **provider.get("aws_credentials", {}))
    head = {
        "tag:ray-cluster-name": launcher["cluster_name"],
        "tag:ray-node-type": "head",
        "instance-state-name": "running",
    }
    found = ec2.describe_instances(Filters=[{"Name": k, "Values": [v]} for k, v in head.items()])
    return found["Reservations"][0]["Instances"][0]["KeyName"]


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return probe.getsockname()[1]

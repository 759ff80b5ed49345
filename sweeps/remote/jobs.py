"""Sweeps as jobs of Ray's Jobs API."""

import asyncio
import logging
import re
import shlex
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from aiohttp import ClientError
from ray.exceptions import AuthenticationError
from ray.job_submission import JobDetails, JobSubmissionClient

from ace_ray.wording import suggestion
from sweeps import environment
from sweeps.errors import SweepError
from sweeps.remote.head import LOOPBACK, Head, Unreachable, quoted

SWEEP = "ace-ray sweep"  # the key of a job's metadata that holds its sweep's name
STOP_SECONDS = 120  # for a cancelled driver to close its MLflow runs, before Ray kills it
RECONNECTS, RECONNECT_SECONDS = 12, 10
RAYS_PREAMBLE = re.compile("^Running entrypoint for job|-- Runtime env is setting up")


def name_of(job: JobDetails) -> str:
    return (job.metadata or {}).get(SWEEP, "")


class Jobs:
    def __init__(self, head: Head) -> None:
        self._head = head
        logging.getLogger(JobSubmissionClient.__module__).setLevel(logging.WARNING)

    def find(self, name: str | None) -> JobDetails:
        """The last job of the sweep with this name, or of any."""
        with self._client() as client:
            jobs = _sweeps(client)
        if matching := [job for job in jobs if name in (None, name_of(job))]:
            return matching[-1]
        if name and jobs:
            hint = suggestion(name, dict.fromkeys(map(name_of, jobs)))
            raise SweepError(f"no sweep named {name!r} was submitted to this cluster. {hint}")
        raise SweepError("no sweep has been submitted since this cluster started")

    def submit(self, name: str, sweep_file: str) -> JobDetails:
        """Starts the sweep, unless this very one is running."""
        settings = self._head.file.settings
        entrypoint = (
            f"MLFLOW_TRACKING_URI=http://{LOOPBACK}:{settings.mlflow_port} exec ace-ray drive "
            f"{quoted(sweep_file)} {quoted(settings.home)} {shlex.quote(settings.store)}"
        )
        with self._client() as client:
            for job in _sweeps(client):
                if name_of(job) == name and not job.status.is_terminal():
                    if job.entrypoint == entrypoint:
                        return job
                    raise SweepError(
                        f"another version of {name} is running. Cancel it, or give this one "
                        "a name of its own with name=NAME."
                    )
            started = client.submit_job(
                entrypoint=entrypoint,
                submission_id=f"ace-ray-{uuid.uuid4().hex[:12]}",
                metadata={SWEEP: name},
                runtime_env={"env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_SECONDS)}},
            )
            return client.get_job_info(started)

    def follow(self, job: JobDetails, say: Callable[[str], None]) -> JobDetails:
        """Relays the job's output until it ends, over a connection that may come and go."""
        relayed = failures = 0

        async def relay(client: JobSubmissionClient) -> None:
            nonlocal relayed, failures
            seen = 0
            async for text in client.tail_job_logs(_id(job)):
                failures = 0
                for line in text.splitlines():
                    seen += 1
                    if seen > relayed and not RAYS_PREAMBLE.search(line):
                        say(line)
                    relayed = max(relayed, seen)

        while True:
            try:
                with self._client() as client:
                    asyncio.run(relay(client))
                    if (now := client.get_job_info(_id(job))).status.is_terminal():
                        return now
            except Unreachable:
                if (failures := failures + 1) > RECONNECTS:
                    raise
                if failures == 1:
                    say("Lost the connection, and trying again. The sweep does not need it.")
                time.sleep(RECONNECT_SECONDS)

    def cancel(self, job: JobDetails) -> bool:
        """Whether it was running. Returns once it has stopped."""
        with self._client() as client:
            running = client.stop_job(_id(job))
            while not client.get_job_status(_id(job)).is_terminal():
                time.sleep(1)
        return running

    @contextmanager
    def _client(self) -> Iterator[JobSubmissionClient]:
        file = self._head.file
        with self._head.tunnel(file.settings.dashboard_port) as tunnel:
            environment.for_jobs(tunnel.url)
            try:
                yield JobSubmissionClient(tunnel.url)
            except AuthenticationError as error:
                raise SweepError(
                    "the cluster refused this machine's Ray token. Copy ~/.ray/auth_token from "
                    "the machine that ran `ray up`."
                ) from error
            except BrokenPipeError:
                raise  # of our own output
            except (OSError, ClientError, RuntimeError) as error:
                raise Unreachable(
                    f"Ray does not answer on the head: {error}\n"
                    f"If it is down, start it with: ray up {file.path}"
                ) from error


def _id(job: JobDetails) -> str:
    assert job.submission_id  # only a driver that was started by hand has none
    return job.submission_id


def _sweeps(client: JobSubmissionClient) -> list[JobDetails]:
    return sorted(filter(name_of, client.list_jobs()), key=lambda job: job.start_time or 0)

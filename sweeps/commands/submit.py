"""The commands that work on a cluster."""

from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Annotated

import typer

from sweeps import DEFAULT_HOME
from sweeps.commands.options import (
    HomeFolder,
    Overrides,
    StoreUri,
    SweepFile,
    SweepName,
)
from sweeps.commands.run import INTERRUPTED
from sweeps.errors import SweepError

if TYPE_CHECKING:
    from sweeps.remote.head import Head
    from sweeps.remote.jobs import JobDetails

DEFAULT_CLUSTER = Path("cluster.yaml")
SOME_FAILED = 3  # the exit code of a driver that wrote its report, though some runs failed

Cluster = Annotated[Path, typer.Option(help="The file that `ray up` took.")]


def submit(
    sweep: SweepFile,
    overrides: Overrides = None,
    cluster: Cluster = DEFAULT_CLUSTER,
    home: HomeFolder = DEFAULT_HOME,
    store: StoreUri = None,
    detach: Annotated[bool, typer.Option("--detach", help="Return once it has started.")] = False,
    upload: Annotated[bool, typer.Option(help="If not, data.source is a path on the head.")] = True,
) -> None:
    """Run a sweep on a cluster, follow it, and fetch its results."""
    from sweeps.spec.loading import load

    spec = load(sweep, overrides or [])
    head = head_of(cluster, store)

    from sweeps.home import Home
    from sweeps.remote import parcel
    from sweeps.remote.jobs import Jobs

    source = spec.data.source
    if upload and parcel.is_on_this_disk(source):
        source = parcel.upload_images(spec, head, Home.at(home).cache, typer.echo)
    job = Jobs(head).submit(spec.name, parcel.ship(spec, source, head))
    typer.echo(f"{spec.name} is running on the cluster, and no longer needs this machine.")
    if detach:
        typer.echo(f"Follow it with: {_command('attach', spec.name, head)}")
    else:
        _follow(job, head, home)


def attach(
    name: Annotated[str | None, typer.Argument(help="By default, the last one submitted.")] = None,
    cluster: Cluster = DEFAULT_CLUSTER,
    home: HomeFolder = DEFAULT_HOME,
) -> None:
    """Follow a submitted sweep again, and fetch its results."""
    head = head_of(cluster)

    from sweeps.remote.jobs import Jobs

    _follow(Jobs(head).find(name), head, home)


def cancel(name: SweepName, cluster: Cluster = DEFAULT_CLUSTER) -> None:
    """Stop a submitted sweep. Finished work is kept."""
    head = head_of(cluster)

    from sweeps.remote.jobs import Jobs

    jobs = Jobs(head)
    if jobs.cancel(jobs.find(name)):
        typer.echo(f"Stopped {name}. Finished work is kept: submit it again to go on.")
    else:
        typer.echo(f"{name} had ended already.")


def fetch(
    name: SweepName,
    cluster: Cluster = DEFAULT_CLUSTER,
    home: HomeFolder = DEFAULT_HOME,
    all_models: Annotated[
        bool, typer.Option("--all-models", help="Not just the recommended one.")
    ] = False,
) -> None:
    """Copy a cluster's sweep into this home: its records, report and recommended model."""
    _fetch(name, head_of(cluster), home, all_models)


def drive(sweep: str, home: Path, store: str) -> None:
    """What a submitted job runs on the head."""
    from sweeps.execution import runner
    from sweeps.home import Home
    from sweeps.spec.loading import load

    if runner.run(load(sweep), Home.at(home, store), "auto").failures:
        raise typer.Exit(SOME_FAILED)


def head_of(cluster: Path, store: str | None = None) -> Head:
    from sweeps.remote.config import ClusterFile
    from sweeps.remote.head import Head

    return Head.of(ClusterFile.read(cluster, store))


def _follow(job: JobDetails, head: Head, home: Path) -> None:
    from sweeps.home import LOG
    from sweeps.remote.head import Unreachable
    from sweeps.remote.jobs import Jobs, name_of

    name = name_of(job)
    again = f"Follow {name} again with: {_command('attach', name, head)}"
    try:
        job = Jobs(head).follow(job, typer.echo)
    except KeyboardInterrupt:
        stop = f"Stop it with: {_command('cancel', name, head)}"
        typer.echo(f"The sweep goes on.\n{again}\n{stop}", err=True)
        raise typer.Exit(INTERRUPTED) from None
    except Unreachable as error:
        raise SweepError(f"{error}\n{again}") from error
    if job.status == "STOPPED":
        typer.echo(f"{name} was cancelled. Submit it again to go on.", err=True)
        raise typer.Exit(INTERRUPTED)
    if job.driver_exit_code not in (0, SOME_FAILED):
        cause = (job.message or "").partition(", last available logs")[0]
        raise SweepError(f"{name} did not finish: {cause}. Submitting it again resumes it.")
    _fetch(name, head, home, all_models=False)
    if job.driver_exit_code:
        typer.echo(f"Some of the runs failed; details are in {home / name / LOG}", err=True)
        raise typer.Exit(1)


def _fetch(name: str, head: Head, home: Path, all_models: bool) -> None:
    from rich.console import Console

    from sweeps.home import Home
    from sweeps.remote import fetching

    Console().print(fetching.fetch(head, name, Home.at(home), all_models, typer.echo))


def _command(verb: str, name: str, head: Head) -> str:
    return f"ace-ray {verb} {quote(name)} --cluster {quote(str(head.file.path))}"

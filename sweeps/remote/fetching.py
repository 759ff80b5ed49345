"""Copies a cluster's sweep into a local home, where report, export and ui then work without it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from urllib.parse import unquote, urlsplit

from analysis.errors import AnalysisError
from analysis.publish import choose_run, write_report
from analysis.report.summary import Summary
from analysis.study import Study
from analysis.tracking import Tracker
from sweeps.home import LOG, Home
from sweeps.remote.head import Head, Unreachable
from sweeps.stages.stored import copied_uri, copy_model
from sweeps.store import references
from sweeps.store.keys import digest
from sweeps.store.store import Store


def fetch(
    head: Head, name: str, home: Home, all_models: bool, say: Callable[[str], None]
) -> Summary:
    """Of the models it takes the recommended one, or all. The rest stay in the cluster's store."""
    say(f"Fetching {name} into {home.folder(name)}.")
    with head.tunnel(head.file.settings.mlflow_port) as tunnel:
        served = Tracker(tunnel.url, name, None)
        study = served.read()
        pictures = served.thumbnails(study.sweep.data.digest)
        wanted = {result.run.key for result in study.results} if all_models else set()
        with suppress(AnalysisError):  # the report says why none is recommended
            wanted.add(choose_run(served, None)[0].key)
    with home.alone(name, lambda: say(f"Waiting for a run of {name} in this home to end.")):
        tracker = home.tracker(name)
        places = _fetch_models(study, wanted, head, home)
        for result in sorted(study.results, key=lambda result: bool(result.run.parent)):
            if result.outcome:
                outcome = replace(result.outcome, model_uri=places[result.run.key])
                tracker.finish(result.run, outcome, result.timing)
            elif result.failure is not None:
                tracker.fail(result.run, result.failure)
        tracker.publish(study.sweep)
        with suppress(Unreachable):  # the results are worth having without it
            log = head.read(f"{head.file.settings.home}/{name}/{LOG}")
            home.log(name).write_bytes(log)
        return write_report(
            tracker, home.folder(name), export_hint=home.option, thumbnails=lambda _: pictures
        )


def _fetch_models(study: Study, wanted: set[str], head: Head, home: Home) -> dict[str, str]:
    """Where each run's model lies from now on, by the run's key."""
    store = home.store()
    uris = {each.run.key: each.outcome.model_uri for each in study.results if each.outcome}
    folders = {key: f"{references.FETCHED}/model-{digest(uri)}" for key, uri in uris.items()}
    name, stages = study.sweep.name, sorted(folders.values())
    references.keep_only(
        store, references.Reference(name=name, origin=references.FETCHED, stages=stages)
    )
    for key, folder in folders.items():
        if key in wanted and not copied_uri(uris[key], store, folder):
            copy_model(uris[key], key, partial(read_from, head), store, folder)
        uris[key] = copied_uri(uris[key], store, folder) or uris[key]
    return uris


def read_from(head: Head, store_uri: str, path: str) -> bytes:
    if store_uri.startswith("file://"):
        return head.read(f"{unquote(urlsplit(store_uri).path)}/{path}")
    return Store(store_uri).get(path)

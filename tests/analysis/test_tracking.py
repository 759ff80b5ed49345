import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import psutil
import pytest

from analysis.errors import AnalysisError
from analysis.publish import choose_run, write_report
from analysis.records import SearchRecord, SearchStep, Sweep
from analysis.tracking import Tracker, TrackingError, encoding, experiment, run_pages
from benchmarks.report_speed import record, simulated_study

STUDY = simulated_study(["net"], variants=1, repeats=1, images=40)
BASE, PRUNED = STUDY.results
WRITES = ("create_experiment", "create_run", "log_batch", "log_inputs", "set_terminated")
WRITES += ("update_run", "delete_tag")
MlflowClient = experiment.MlflowClient  # imported there with its telemetry off


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture
def opened(home, request):
    """Opens this test's sweep, as a new process would."""

    def open_tracker(suffix=""):
        return Tracker(f"sqlite:///{home}/mlflow.db", request.node.name + suffix, home / "files")

    return open_tracker


def drive(tracker):
    """What one `ace-ray run` does."""
    tracker.close_running()
    for result in STUDY.results:
        if not tracker.recorded(result.run, result.timing):
            tracker.start(result.run)
            for epoch in result.outcome.curve[1:3]:
                tracker.epoch(result.run, epoch)
            tracker.finish(result.run, result.outcome, None)
            tracker.finish(result.run, result.outcome, result.timing)
    tracker.publish(STUDY.sweep)
    return tracker


def held(tracker):
    """The client, and the runs by name."""
    client = MlflowClient(tracker.uri)
    runs = client.search_runs([client.get_experiment_by_name(tracker.sweep).experiment_id])
    assert len({run.info.run_name for run in runs}) == len(runs)
    return client, {run.info.run_name: run for run in runs}


def assert_whole(tracker):
    client, runs = held(tracker)
    assert runs.keys() == {"report", "net #0", "net ace-do 50% #0"}
    assert {run.info.status for run in runs.values()} == {"FINISHED"}
    base, pruned = runs["net #0"], runs["net ace-do 50% #0"]
    assert pruned.data.tags["mlflow.parentRunId"] == base.info.run_id
    assert pruned.data.params["ratio"] == "0.5" and base.data.params["train.lr"] == "0.001"
    assert base.data.tags["model_uri"] == BASE.outcome.model_uri
    assert [i.dataset.digest for i in base.inputs.dataset_inputs] == [STUDY.sweep.data.digest]
    steps = [m.step for m in client.get_metric_history(base.info.run_id, "val_loss")]
    assert sorted(steps) == list(range(1, 21))
    assert [m.value for m in client.get_metric_history(base.info.run_id, "top1")] == [
        BASE.measures["top1"]
    ]
    study = tracker.read()
    assert study.sweep == STUDY.sweep
    for found, sent in zip(study.results, STUDY.results, strict=True):
        assert (found.timing, found.outcome.curve) == (sent.timing, sent.outcome.curve)
        assert np.array_equal(found.outcome.test.top, sent.outcome.test.top)


class Killed(BaseException):
    pass


@contextmanager
def killed_at_write(number):
    """The real client, stopped before one of its writes."""
    count = itertools.count()

    def fatal(write):
        def counted(*args, **kwargs):
            if next(count) == number:
                raise Killed
            return write(*args, **kwargs)

        return counted

    with pytest.MonkeyPatch.context() as patch:
        for name in WRITES:
            patch.setattr(MlflowClient, name, fatal(getattr(MlflowClient, name)))
        patch.setattr(experiment.Experiment, "put", fatal(experiment.Experiment.put))
        yield


def test_a_second_run_writes_nothing(opened):
    assert_whole(drive(opened()))
    with killed_at_write(0):
        drive(opened()).finish(BASE.run, BASE.outcome, BASE.timing)


def test_a_kill_before_any_write_heals(opened):
    for number in itertools.count():
        try:
            with killed_at_write(number):
                drive(opened(str(number)))
        except Killed:
            assert_whole(drive(opened(str(number))))
        else:
            break
    assert number > 20


def test_what_is_deleted_in_the_ui_comes_back(opened):
    tracker = drive(opened())
    client, runs = held(tracker)
    client.delete_run(runs["net #0"].info.run_id)
    assert [result.status for result in opened().read().results] == ["missing", "finished"]
    assert_whole(drive(opened()))
    client.delete_experiment(runs["net #0"].info.experiment_id)
    assert_whole(tracker := drive(opened()))
    client.delete_run(held(tracker)[1]["net #0"].info.run_id)
    tracker.start(BASE.run)  # while the sweep runs
    assert_whole(drive(tracker))


def test_deleted_files_a_deleted_database_and_a_moved_home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def tracker(name="a b"):
        return Tracker(f"sqlite:///{tmp_path / name}/mlflow.db", "s", tmp_path / name / "files")

    drive(tracker())
    shutil.rmtree(tmp_path / "a b/files")
    assert_whole(drive(tracker()))
    (tmp_path / "a b/mlflow.db").unlink()
    assert_whole(drive(tracker()))
    (tmp_path / "a b").rename(tmp_path / "moved")
    assert_whole(tracker("moved"))
    inside = replace(BASE.outcome, model_uri=(tmp_path / "moved/store/m").as_uri())
    tracker("moved").finish(BASE.run, inside, BASE.timing)
    (tmp_path / "moved").rename(tmp_path / "c d")
    assert tracker("c d").outcome(BASE.run).model_uri == (tmp_path / "c d/store/m").as_uri()
    (tmp_path / "c d").rename(tmp_path / "moved")
    write_report(tracker("moved"), tmp_path / "moved/s")
    assert [path.name for path in tmp_path.iterdir()] == ["moved"]


def test_failed_and_killed_runs_revive(opened):
    tracker = opened()
    tracker.fail(BASE.run, "out of memory " * 1000)
    tracker.start(PRUNED.run)
    tracker.publish(STUDY.sweep)
    opened().close_running()
    assert held(tracker)[1]["net ace-do 50% #0"].info.status == "KILLED"
    failed, killed = opened().read().results
    assert failed.failure.startswith("out of memory") and killed.status == "missing"
    assert_whole(drive(opened()))
    assert "failure" not in held(tracker)[1]["net #0"].data.tags


def test_edits_rename_a_run_retime_it_and_retire_the_rest(opened):
    tracker = drive(opened())
    run = replace(BASE.run, model="new", axes={"lr": 0.1}, ranked=False)
    timing = replace(BASE.timing, latency_ms=0.5, hardware="other")
    assert tracker.recorded(run, BASE.timing) and not tracker.recorded(run, timing)
    tracker.finish(run, BASE.outcome, timing)
    tracker.publish(replace(STUDY.sweep, runs=[run]))
    runs = held(tracker)[1]
    assert runs["new lr=0.1 #0"].data.metrics["latency_ms"] == 0.5
    assert runs["net ace-do 50% #0"].data.tags["current"] == "false"
    assert [(r.run, r.timing) for r in opened().read().results] == [(run, timing)]


def test_a_run_that_is_made_again_keeps_nothing_of_the_old(opened):
    tracker = drive(opened())
    first = tracker.read().results[0].run_id
    tracker.finish(BASE.run, BASE.outcome, BASE.timing, "one")
    assert tracker.read().results[0].run_id == first  # it was only not known which making it was
    assert not tracker.recorded(BASE.run, BASE.timing, "two")
    curve = [replace(BASE.outcome.curve[0], val_loss=9.0)]
    tracker.finish(BASE.run, replace(PRUNED.outcome, curve=curve), None, "two")
    tracker.publish(STUDY.sweep)
    assert opened().recorded(BASE.run, None, "two")
    client, runs = held(tracker)
    new = runs["net #0"]
    assert [m.value for m in client.get_metric_history(new.info.run_id, "val_loss")] == [9.0]
    assert new.data.metrics["params"] == PRUNED.outcome.params
    assert "latency_ms" not in new.data.metrics
    assert runs["net ace-do 50% #0"].data.tags["mlflow.parentRunId"] == new.info.run_id

    tracker.withdraw(BASE.run)
    tracker.finish(PRUNED.run, PRUNED.outcome, None)
    assert not held(tracker)[1]["net #0"].data.metrics
    assert [(r.status, r.timing) for r in opened().read().results] == [
        ("missing", None),
        ("finished", None),
    ]


def test_every_field_survives_encoding():
    sure = np.linspace(0, 1, len(BASE.outcome.val.rows), dtype=np.float32)
    held_out = replace(BASE.outcome.val, confidence=sure, own=1 - sure)
    curve = [replace(BASE.outcome.curve[0], train_loss=np.inf)]
    sent = replace(BASE.outcome, held_out=held_out, curve=curve, params=np.int64(7))
    found = encoding.decode_outcome(encoding.encode_outcome(sent), wide=True)
    assert (found.curve, found.params) == (curve, 7)
    assert all(np.array_equal(v, getattr(found.held_out, k)) for k, v in vars(held_out).items())
    search = SearchRecord(tried=9, steps=[SearchStep(round="sizes", title="a")])
    data = replace(STUDY.sweep.data, names=["caf\udce9.png"], units=[0])
    sweep = replace(STUDY.sweep, data=data, search=search)
    assert encoding.decode(Sweep, encoding.encode(sweep)) == sweep


def test_a_bucket_without_its_client_is_refused_before_any_work(opened, monkeypatch):
    tracker = drive(opened())
    monkeypatch.setitem(sys.modules, "boto3", None)
    MlflowClient(tracker.uri).create_experiment(tracker.sweep + "s3", "s3://bucket/files")
    with pytest.raises(AnalysisError, match="pip install boto3"):
        opened("s3").close_running()


def test_an_unknown_sweep_lists_the_known_and_creates_nothing(opened, tmp_path):
    known = drive(opened())
    with pytest.raises(AnalysisError, match=f"Known sweeps: .*{known.sweep}"):
        opened("?").read()
    assert MlflowClient(known.uri).get_experiment_by_name(known.sweep + "?") is None
    with pytest.raises(AnalysisError, match="No sweep is named 's'"):
        write_report(Tracker(f"sqlite:///{tmp_path}/x/mlflow.db", "s", tmp_path), tmp_path / "s")
    assert not any(tmp_path.iterdir())


def test_links_lead_to_each_sweeps_runs_the_newest_first(opened):
    first, second = drive(opened("1")), drive(opened("2"))
    pages = run_pages(first.uri)
    assert [*pages][:2] == [second.sweep, first.sweep] and "Default" not in pages
    number = held(first)[1]["report"].info.experiment_id
    assert pages[first.sweep].startswith(f"/#/experiments/{number}/runs")


def test_every_page_of_runs_is_read(opened, monkeypatch):
    drive(opened())
    monkeypatch.setattr(experiment, "PAGE", 1)
    assert_whole(opened())


@pytest.mark.slow
def test_more_than_1000_runs_are_read_whole(tmp_path):
    tracker = record(simulated_study(variants=36, repeats=10, images=20), tmp_path)
    results = Tracker(tracker.uri, tracker.sweep, tracker.artifacts).read().results
    assert [result.status for result in results] == ["finished"] * 1110


def test_a_dead_server_fails_at_once():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        start = time.monotonic()
        with pytest.raises(TrackingError, match="MLflow"):
            Tracker(f"http://127.0.0.1:{closed.getsockname()[1]}", "s", None).start(BASE.run)
    assert time.monotonic() - start < 5


@contextmanager
def server(folder, port, tracker):
    command = [sys.executable, "-m", "mlflow", "server", "--workers", "1", "--port", str(port)]
    command += ["--backend-store-uri", f"sqlite:///{folder}/server.db"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    process = subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True)
    try:
        for _ in range(240):
            try:
                tracker.start(BASE.run)
                break
            except TrackingError:
                time.sleep(0.5)
        yield
    finally:
        workers = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        psutil.wait_procs(workers, timeout=5)


@pytest.mark.slow
def test_the_same_tracker_carries_on_when_its_server_is_back(tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    tracker = Tracker(f"http://127.0.0.1:{port}", "s", None)
    with server(tmp_path, port, tracker):
        tracker.epoch(BASE.run, BASE.outcome.curve[0])
    with pytest.raises(TrackingError):
        tracker.epoch(BASE.run, BASE.outcome.curve[1])
    with server(tmp_path, port, tracker):
        assert_whole(drive(tracker))
        summary = write_report(tracker, tmp_path / "s")
        assert choose_run(tracker, summary.run_id)[0] == choose_run(tracker, None)[0]

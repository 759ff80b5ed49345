import os
import time
from contextlib import contextmanager
from dataclasses import dataclass

import pytest
from typer.testing import CliRunner

from sweeps.cli import app
from sweeps.errors import SweepError
from sweeps.home import Home
from sweeps.stages.kinds import KINDS
from sweeps.store import references
from sweeps.store.cleanup import Inventory
from sweeps.store.keys import Keyed


@dataclass(frozen=True, kw_only=True, eq=False)
class Train(Keyed):
    KIND = "train"

    number: int


A, B, C = (Train(number=number) for number in range(3))


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "runs")


def make(home, stage, commit=True):
    attempt = home.store().attempt(stage)
    attempt.write("model", bytes(100_000))
    if commit:
        attempt.commit({})
    return attempt.folder


def age(home, hours=2):
    for file in (home.path / "store").rglob("*"):
        os.utime(file, (time.time() - 3600 * hours,) * 2)


@contextmanager
def running(home, name, *stages, source="digits"):
    store = home.store()
    reference = references.reference_of(name, home.origin, stages, source)
    with home.alone(name, print), references.running(store, reference, home.lock(name)):
        references.keep(store, reference)
        yield
        references.keep_only(store, references.with_attempts(reference, stages, store))


def run(home, name, *stages, **options):
    with running(home, name, *stages, **options):
        return [make(home, stage) for stage in stages if not home.store().find(stage)]


def unused(home):
    return set(Inventory(home.store(), KINDS).unused())


def command(home, *arguments, answer=None):
    return CliRunner().invoke(app, ["store", "--home", str(home.path), *arguments], input=answer)


def test_sizes_count_shared_stages_for_each_sweep_and_once_in_all(home):
    run(home, "big", A, B)
    run(home, "small", B)
    inventory = Inventory(home.store(), KINDS)
    sizes = [(u.sweep.name, u.size // 100_000, u.own // 100_000) for u in inventory.usages()]
    assert sizes == [("big", 2, 1), ("small", 1, 0)]
    assert inventory.size // 100_000 == 2


def test_it_shows_and_asks_before_it_drops(home):
    run(home, "sweep", A, B)
    run(home, "sweep", B)
    assert A.folder in command(home).output
    assert A.folder in command(home, "--drop", answer="n\n").output
    assert command(home, "--drop").exit_code == 1, "no answer is a no"
    assert home.store().find(A)
    assert "Dropped 100" in command(home, "--drop", answer="y\n").output
    assert home.store().find(B) and not (home.path / "store" / A.folder).exists()


def test_forgetting_spares_what_another_sweep_shares(home):
    run(home, "old", A, B)
    run(home, "new", B)
    command(home, "--forget", "old", answer="n\n")
    assert not unused(home)
    assert "Did you mean old?" in str(command(home, "--forget", "odl").exception)
    command(home, "--forget", "old", "--yes")
    assert [bool(home.store().find(stage)) for stage in (A, B)] == [False, True]
    assert "old" not in command(home).output.splitlines()[-2]


def test_stale_attempts_go_but_not_a_checkpoint_or_a_recorded_model(home, tmp_path):
    (state := tmp_path / "state").write_bytes(b"epoch 3")
    stale = {make(home, A, commit=False), make(home, B, commit=False), f"{B.folder}/checkpoint.ab"}
    home.store().put(f"{B.folder}/checkpoint.ab", b"half")
    with pytest.raises(KeyboardInterrupt), running(home, "stopped", B):
        home.store().save_checkpoint(B, state)
        raise KeyboardInterrupt
    (recorded,) = run(home, "sweep", A)
    make(home, A)  # as a second sweep does, that began on it at the same time
    assert unused(home) == stale
    command(home, "--drop", "--yes")
    assert not unused(home) and home.store().find(A)
    assert home.store().fetch_checkpoint(B, state) and home.store().get(f"{recorded}/model")


def test_a_run_in_progress_keeps_its_work_and_its_earlier_edit(home):
    run(home, "sweep", A)
    litter = Train(number=9)
    make(home, litter)
    age(home)
    with running(home, "sweep", B):
        make(home, B, commit=False)
        make(home, C)  # not in its plan yet
        assert unused(home) == {litter.folder}
        with pytest.raises(SweepError, match="sweep is running"):
            Inventory(home.store(), KINDS, ["sweep"])
    assert {A.folder, C.folder} < unused(home)


def test_a_run_that_starts_while_we_ask_keeps_what_it_reuses(home, monkeypatch):
    make(home, A)
    monkeypatch.setattr("typer.confirm", lambda *_, **__: run(home, "late", A))
    assert "Dropped 0 bytes" in command(home, "--drop").output
    assert home.store().find(A)


@pytest.mark.parametrize(
    ("host", "hours", "lives"), [("here", 0, False), ("there", 2, True), ("there", 25, False)]
)
def test_a_killed_run_is_known_by_its_lock_or_its_silence(home, monkeypatch, host, hours, lives):
    monkeypatch.setattr("platform.node", lambda: host)
    with running(home, "sweep", A):
        attempt = make(home, A, commit=False)
        (mark,) = (home.path / "store" / "running").iterdir()
        left_behind = mark.read_bytes()
    mark.write_bytes(left_behind)
    age(home, hours)
    monkeypatch.setattr("platform.node", lambda: "here")
    assert unused(home) == (set() if lives else {attempt})


def test_an_upload_stays_while_it_is_new_or_in_use(home):
    used, spare = (f"uploads/images-{digit * 20}" for digit in "12")
    for folder in (used, spare):
        home.store().put(f"{folder}/part-00000.parquet", b"images")
    run(home, "sweep", source=f"s3://bucket/store/{used}?region=x")
    assert not unused(home)
    age(home)
    assert unused(home) == {spare}


def test_files_that_are_not_ours_are_never_touched(home):
    theirs = ["train/cats/1.jpg", "notes.txt", f"backup/{A.folder}/model", "sweeps/mine.json"]
    for path in theirs:
        home.store().put(path, b"theirs")
    make(home, A)
    command(home, "--drop", "--yes")
    assert not home.store().find(A) and all(map(home.store().get, theirs))


def test_a_damaged_reference_stops_any_dropping(home):
    run(home, "sweep", A)
    next((home.path / "store" / "sweeps").iterdir()).write_text("{")
    assert "is damaged" in str(command(home, "--drop", "--yes").exception)
    assert home.store().find(A)

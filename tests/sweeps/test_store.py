import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from sweeps.errors import SweepError
from sweeps.store import store as store_module
from sweeps.store.keys import Keyed
from sweeps.store.store import Damaged, Store


@dataclass(frozen=True, kw_only=True, eq=False)
class Step(Keyed):
    KIND = "step"

    number: int
    after: Keyed | None = None


FIRST = Step(number=1)
SECOND = Step(number=2, after=FIRST)
THIRD = Step(number=3, after=SECOND)


@pytest.fixture
def store(tmp_path):
    """Opens it afresh, as another process would."""
    return lambda: Store(str(tmp_path / "a störe #1"))


@pytest.fixture
def file(tmp_path):
    (tmp_path / "state").write_bytes(b"state")
    return tmp_path / "state"


def commit(store, stage, data=b"output"):
    attempt = store.attempt(stage)
    attempt.write("file", data)
    attempt.commit({})
    return Path(store.root, attempt.folder, "file")


def test_nothing_shows_before_the_commit(store):
    store().attempt(FIRST).write("file", b"half")
    assert store().find(FIRST) is None
    commit(store(), FIRST)
    assert store().read(FIRST, "file") == b"output"


@pytest.mark.parametrize("name", ["file", "../manifest.json"])
def test_a_truncated_stage_is_missing(store, name):
    (commit(store(), FIRST).parent / name).write_text("{")
    assert store().find(FIRST) is None


def test_a_changed_byte_is_caught_and_the_stage_is_then_missing(store):
    commit(store(), FIRST).write_bytes(b"outpot")
    with pytest.raises(Damaged):
        store().read(FIRST, "file")
    assert store().find(FIRST) is None


@pytest.mark.parametrize(("remade", "stands"), [(b"output", True), (b"another", False)])
def test_work_stands_only_while_its_parent_gives_the_same_output(store, file, remade, stands):
    commit(store(), FIRST)
    commit(store(), SECOND)
    store().save_checkpoint(SECOND, file)
    commit(store(), FIRST, remade)
    assert bool(store().find(SECOND)) == stands
    assert store().fetch_checkpoint(SECOND, file) == stands
    assert file.read_bytes() == b"state"


@pytest.mark.parametrize("stored_as", [1, 2])
def test_staleness_reaches_every_descendant(store, monkeypatch, stored_as):
    """A random ranking comes out the same from another training, but what it pruned does not."""
    with monkeypatch.context() as patch:
        patch.setattr(store_module, "FORMAT", stored_as)
        for stage in (FIRST, SECOND, THIRD):
            commit(store(), stage)
    assert store().find(THIRD).format == stored_as
    store().forget(FIRST)
    assert not store().find(THIRD)
    commit(store(), FIRST)
    assert store().find(THIRD)
    commit(store(), FIRST, b"another")
    assert not store().find(THIRD)
    commit(store(), SECOND)
    assert store().find(SECOND) and not store().find(THIRD)


def test_a_truncated_checkpoint_is_ignored(store, file):
    store().save_checkpoint(FIRST, file)
    path = Path(store().root, FIRST.folder, "checkpoint")
    path.write_bytes(path.read_bytes()[:-1])
    assert not store().fetch_checkpoint(FIRST, file)


def test_the_checkpoint_before_a_truncated_one_stands_in(store, file):
    def save(text):
        file.write_text(text)
        store().save_checkpoint(FIRST, file)

    def fetched():
        return store().fetch_checkpoint(FIRST, file) and file.read_text()

    folder = Path(store().root, FIRST.folder)
    for text in ("one", "two", "three"):
        save(text)
    assert fetched() == "three"
    for _ in range(2):
        (folder / "checkpoint").write_bytes(b"cut")
        assert fetched() == "two"
        save("three")
    commit(store(), FIRST)
    assert not list(folder.glob("checkpoint*"))


def test_a_newer_format_is_refused_and_not_overwritten(store):
    manifest = commit(store(), FIRST).parent.parent / "manifest.json"
    manifest.write_text(json.dumps({"format": 3}))
    with pytest.raises(SweepError, match="newer"):
        store().find(FIRST)

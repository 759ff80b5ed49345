"""A store that is away, that is slow to show a file, or that is wrong for good."""

import errno
import pickle
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from sweeps.store import outages
from sweeps.store.outages import StoreAway
from sweeps.store.store import Damaged, Store
from tests.sweeps.test_store import FIRST, SECOND, commit

REFUSED = OSError("AWS Error NETWORK_CONNECTION during HeadObject operation: curlCode: 7")
BUSY = OSError("AWS Error UNKNOWN (HTTP status 503) during HeadObject operation: No response body.")
STALE = OSError(errno.ESTALE, "Stale file handle")


class Clock:
    """Passes only while something sleeps."""

    now = 0.0

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(time, "sleep", clock.sleep)
    monkeypatch.setattr(time, "monotonic", lambda: clock.now)
    return clock


class Failing:
    """A filesystem whose every request fails until a time."""

    def __init__(self, store, error, clock, until):
        self.real, self.error, self.clock, self.until = store.fs, error, clock, until
        store.fs = self

    def __getattr__(self, name):
        def request(*arguments, **options):
            if self.clock.now < self.until:
                raise self.error
            return getattr(self.real, name)(*arguments, **options)

        return request


@pytest.fixture
def store(tmp_path):
    store = Store(str(tmp_path / "store"))
    assert not store.find(FIRST)
    return store


def in_a_worker(store):
    return pickle.loads(pickle.dumps(store))


@pytest.mark.parametrize("error", [REFUSED, BUSY, STALE])
def test_every_request_outlasts_two_minutes(store, clock, error, tmp_path):
    commit(store, FIRST)
    (state := tmp_path / "state").write_text("state")
    store.save_checkpoint(SECOND, state)
    for request in (
        lambda store: store.find(FIRST),
        lambda store: store.read(FIRST, "file") == b"output",
        lambda store: store.fetch_checkpoint(SECOND, state),
        lambda store: commit(store, SECOND) and store.find(SECOND),
    ):
        for each in (store, in_a_worker(store)):
            each.refresh()
            Failing(each, error, clock, until=clock.now + 120)
            assert request(each)
            store.save_checkpoint(SECOND, state)


@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.ENOSPC, "No space left on device"),
        OSError(errno.EROFS, "Read-only file system"),
        OSError("AWS Error NO_SUCH_BUCKET during CreateMultipartUpload operation"),
        OSError("AWS Error ACCESS_DENIED during PutObject operation: Access Denied"),
    ],
)
def test_what_will_not_pass_fails_at_once(store, clock, error):
    Failing(store, error, clock, until=1)
    with pytest.raises(OSError) as raised:
        commit(store, FIRST)
    assert (raised.value, clock.now) == (error, 0)


def test_an_address_that_has_never_answered_fails_at_once(tmp_path, clock):
    Failing(store := Store(str(tmp_path)), REFUSED, clock, until=1)
    with pytest.raises(OSError, match="NETWORK_CONNECTION"):
        store.find(FIRST)
    assert clock.now == 0


def test_a_store_that_stays_away_is_waited_for_once(store, clock):
    Failing(store, BUSY, clock, until=1e9)
    for _ in range(3):
        with pytest.raises(StoreAway, match="still away"):
            store.find(FIRST)
    assert 0 <= clock.now - outages.AWAY_SECONDS <= outages.LONGEST_PAUSE


def test_a_checkpoint_that_cannot_be_written_is_skipped(store, clock, tmp_path):
    (state := tmp_path / "state").write_text("one")
    store.save_checkpoint(FIRST, state)
    state.write_text("two")
    Failing(store, BUSY, clock, until=1)
    store.save_checkpoint(FIRST, state)
    assert clock.now == 0
    assert store.fetch_checkpoint(FIRST, state) and state.read_text() == "one"


@pytest.mark.parametrize("hidden", ["file", "../manifest.json", ".."])
def test_what_another_machine_wrote_may_take_a_minute_to_show(store, clock, monkeypatch, hidden):
    path = (commit(in_a_worker(store), FIRST).parent / hidden).resolve()
    aside = Path(store.root, "aside")

    def sleep(seconds):
        clock.sleep(seconds)
        if clock.now >= shows:
            aside.rename(path)

    monkeypatch.setattr(time, "sleep", sleep)
    for look in (lambda: store.wait_for(FIRST), lambda: in_a_worker(store).read(FIRST, "file")):
        path.rename(aside)
        shows = clock.now + 60
        assert look() and clock.now >= shows


def test_nobody_waits_for_what_was_found_damaged(store, clock):
    file = commit(store, FIRST)
    commit(store, SECOND)
    file.write_bytes(b"outpot")
    for stage in (FIRST, SECOND):
        with pytest.raises(Damaged):
            in_a_worker(store).read(stage, "file")
    store.refresh()
    assert (store.find(SECOND), clock.now) == (None, 0)


@pytest.mark.slow
def test_pyarrow_words_an_outage_and_a_wrong_bucket_as_we_expect(monkeypatch):
    class Bucket(BaseHTTPRequestHandler):
        def answer(self):
            away = time.monotonic() < back
            body = b"<Error><Code>NoSuchBucket</Code></Error>" if "wrong" in self.path else b"data"
            self.send_response(404 if "wrong" in self.path else 503 if away else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        do_HEAD = do_GET = do_POST = do_PUT = answer

    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        at = f"?endpoint_override=127.0.0.1:{server.server_port}&scheme=http&region=us-east-1"
        back = time.monotonic() + 15
        with pytest.raises(OSError, match="NO_SUCH_BUCKET"):
            Store(f"s3://key:secret@wrong/store{at}").put("file", b"data")
        assert time.monotonic() < back
        assert Store(f"s3://key:secret@right/store{at}").get("file") == b"data"
        server.shutdown()

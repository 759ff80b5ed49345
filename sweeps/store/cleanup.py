"""What a store holds, whose it is, and what can go.

A run in progress keeps all that lies in its stages' folders, and all that was written since it
began, which covers what it makes before it has a plan. Times are the store's own.
"""

import json
import platform
import re
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout
from pyarrow import fs

from ace_ray.wording import suggestion
from sweeps.errors import SweepError
from sweeps.store.references import FETCHED, RUNNING, SWEEPS, UPLOADS, Mark, Reference
from sweeps.store.store import CHECKPOINTS, MANIFEST, Store

STAGE_FILE = re.compile(r"((\w+)/[\w-]*-[0-9a-f]{20})/(.+)")
SILENT_SECONDS = 24 * 3600  # after which a run on another machine is taken for dead
UPLOAD_SECONDS = 3600  # for the sweep that an upload is meant for to start


@dataclass(frozen=True, kw_only=True)
class Usage:
    sweep: Reference
    size: int
    own: int  # of which no other sweep refers to
    running: bool


class Inventory:
    def __init__(self, store: Store, kinds: Collection[str], forget: Collection[str] = ()) -> None:
        """Only `kinds` of stage are ever dropped, since a bucket may hold other things too."""
        self.store = store
        # Listed first: whoever wrote one of these files had left a mark by then.
        self._folders: dict[str, dict[str, fs.FileInfo]] = defaultdict(dict)
        for path, info in self._files(""):
            if (ours := STAGE_FILE.fullmatch(path)) and ours[2] in (*kinds, UPLOADS, FETCHED):
                self._folders[ours[1]][ours[3]] = info
        self._marks = list(self._records(RUNNING, Mark))
        self._sweeps = {path: sweep for path, _, sweep in self._records(SWEEPS, Reference)}
        self._live = {
            path: (began, mark) for path, began, mark in self._marks if self._lives(mark, began)
        }
        self._running = {mark.reference for _, mark in self._live.values()}
        names = sorted({sweep.name for sweep in self._sweeps.values()})
        for name in set(forget) - set(names):
            hint = suggestion(name, names) if names else "It has none."
            raise SweepError(f"{store.uri} has no sweep named {name!r}. {hint}")
        self._forgotten = {path for path, sweep in self._sweeps.items() if sweep.name in forget}
        for path in self._forgotten & self._running:
            raise SweepError(f"{self._sweeps[path].name} is running: stop it first")

    @property
    def size(self) -> int:
        return sum(map(self._size, self._folders))

    def usages(self) -> list[Usage]:
        users = Counter(folder for sweep in self._sweeps.values() for folder in sweep.stages)
        usages = [
            Usage(
                sweep=sweep,
                size=sum(map(self._size, sweep.stages)),
                own=sum(self._size(folder) for folder in sweep.stages if users[folder] == 1),
                running=path in self._running,
            )
            for path, sweep in self._sweeps.items()
        ]
        return sorted(usages, key=lambda usage: (-usage.size, usage.sweep.name))

    def unused(self) -> dict[str, int]:
        """The size of each stage's folder, stale attempt or half-written file that can go."""
        kept = {path: sweep for path, sweep in self._sweeps.items() if path not in self._forgotten}
        stages = {folder for sweep in kept.values() for folder in sweep.stages}
        attempts = {attempt for sweep in kept.values() for attempt in sweep.attempts}
        busy = {folder for path in self._running & kept.keys() for folder in kept[path].stages}
        since = min((began for began, _ in self._live.values()), default=float("inf"))
        unused: Counter[str] = Counter()
        for folder in self._folders:
            written, kind = self._written(folder), folder.partition("/")[0]
            if folder in busy or written >= since:
                continue
            if folder not in stages:
                if kind != UPLOADS or written < time.time() - UPLOAD_SECONDS:
                    unused[folder] = self._size(folder)
            elif kind not in (UPLOADS, FETCHED):
                unused.update({p: n for p, n in self._stale(folder).items() if p not in attempts})
        return dict(unused)

    def drop(self, agreed: Collection[str]) -> int:
        """Forgets, and drops what was agreed on and is still unused. Returns its size."""
        going = {path: size for path, size in self.unused().items() if path in agreed}
        dead = {path for path, _, _ in self._marks} - self._live.keys()
        for path in self._forgotten | dead:
            self.store.delete(path)
        for path in going:
            if self.store.fs.get_file_info(f"{self.store.root}/{path}").is_file:
                self.store.delete(path)
                continue
            self.store.delete(f"{path}/{MANIFEST}")  # first, so that none vouches for a part
            with suppress(FileNotFoundError):
                self.store.fs.delete_dir(f"{self.store.root}/{path}")
        return sum(going.values())

    def _stale(self, folder: str) -> dict[str, int]:
        """All but the manifest, the attempt that it names, and checkpoints to go on from."""
        sizes: Counter[str] = Counter()
        for path, info in self._folders[folder].items():
            sizes[path.partition("/")[0]] += info.size
        others = {
            f"{folder}/{n}": size for n, size in sizes.items() if n not in (MANIFEST, *CHECKPOINTS)
        }
        if MANIFEST in sizes:
            if len(others) < 2:  # it is the manifest's, and so need not be read
                return {}
            with suppress(FileNotFoundError, ValueError):
                others.pop(json.loads(self.store.get(f"{folder}/{MANIFEST}"))["attempt"], None)
        return others

    def _lives(self, mark: Mark, began: float) -> bool:
        if mark.host == platform.node() and Path(mark.lock).parent.exists():
            try:
                with FileLock(mark.lock, blocking=False):
                    return False
            except Timeout, PermissionError:
                return True
        sweep = self._sweeps.get(mark.reference)
        last = max([began, *map(self._written, sweep.stages if sweep else [])])
        return last > time.time() - SILENT_SECONDS

    def _size(self, folder: str) -> int:
        return sum(info.size for info in self._folders.get(folder, {}).values())

    def _written(self, folder: str) -> float:
        return max(map(_time, self._folders.get(folder, {}).values()), default=0)

    def _files(self, folder: str) -> Iterator[tuple[str, fs.FileInfo]]:
        root = self.store.root
        selector = fs.FileSelector(f"{root}/{folder}", recursive=True, allow_not_found=True)
        for info in self.store.fs.get_file_info(selector):
            if info.is_file:
                yield info.path.removeprefix(f"{root}/"), info

    def _records[Record: (Reference, Mark)](
        self, folder: str, kind: type[Record]
    ) -> Iterator[tuple[str, float, Record]]:
        for path, info in self._files(folder):
            if not re.fullmatch(rf"{folder}/[0-9a-f]+\.json", path):
                continue
            try:
                yield path, _time(info), kind.model_validate_json(self.store.get(path))
            except FileNotFoundError:
                continue  # its run has just ended
            except ValueError as error:
                raise SweepError(
                    f"{path} in {self.store.uri} is damaged, so what it kept is unknown. "
                    "Delete it, and run its sweep again."
                ) from error


def _time(info: fs.FileInfo) -> float:
    return info.mtime_ns / 1e9

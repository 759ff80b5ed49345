"""The code that a user's file really uses, beyond the siblings that its `import` statements name.

Reading the file cannot tell: it may edit sys.path, lean on PYTHONPATH or an editable install, or
call importlib. So an audit hook notes each file that Python executes while the user's code runs.
An installed library counts by its version.
"""

import ast
import hashlib
import importlib.metadata
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from models import user_code

_OUR_PACKAGES = ("ace_ray", "analysis", "models", "sweeps")
_FRAMEWORK = ("numpy", "torch", "torchvision")
_UNWATCHED = (
    Path(sysconfig.get_path("stdlib")),
    *(Path(__file__).parents[1] / package for package in _OUR_PACKAGES),
)


@dataclass
class _Trace:
    """What one user's file has done to this process. It lasts as long as sys.modules does."""

    package: str = ""
    files: dict[str, str | None] = field(default_factory=dict)
    search_path: list[str] = field(default_factory=list)
    parked: list[str] = field(default_factory=list)  # the search paths of earlier files
    unkeyed: set[str] = field(default_factory=set)
    is_on: bool = False

    def audit(self, event: str, args: tuple[Any, ...]) -> None:
        if not self.is_on:
            return
        if event == "exec":
            self._note(getattr(args[0], "co_filename", ""))
        elif event == "import" and args[1]:  # a compiled extension
            self._note(args[1])
        elif event == "open" and str(args[0]).endswith(".py"):
            if args[2] & (os.O_WRONLY | os.O_RDWR):  # generated, as some of torch's modules are
                self.unkeyed.add(str(Path(args[0]).absolute()))
            elif _is_users(_caller()):  # exec(open(...).read())
                self._note(args[0])

    def _note(self, file: str) -> None:
        path = str(Path(file).absolute())
        if path not in self.files and path not in self.unkeyed and _is_users(path):
            self.files[path] = None  # reading it would call this hook again
            self.files[path] = _digest(path)

    def start_over(self, package: str) -> None:
        """Or the next file would be served this one's modules, unseen and perhaps out of date."""
        if not self.package:
            sys.addaudithook(self.audit)
        if self.files or self.search_path:
            self.parked = list(dict.fromkeys([*self.parked, *self.search_path]))
            loaded = {name: _file_of(module) for name, module in list(sys.modules.items())}
            gone = {n.partition(".")[0] for n, file in loaded.items() if file in self.files}
            for name in loaded:
                if name.partition(".")[0] in {*gone, self.package}:
                    del sys.modules[name]
        importlib.invalidate_caches()
        self.package, self.files, self.search_path, self.unkeyed = package, {}, [], set()


_trace = _Trace()


@contextmanager
def watching(reference: str, *, afresh: bool = False) -> Iterator[dict[str, str | None]]:
    """Yields the outside files that the code of `reference` runs, each with its digest.

    They include those of the watch before, if that was on the same file, unless `afresh`.
    """
    package = user_code.package_name(reference)
    if afresh or package != _trace.package or any_changed(_trace.files, {}):
        _trace.start_over(package)
    folder = Path(reference).expanduser().absolute().parent
    _trace.unkeyed |= {str(folder / name) for name in user_code.source_files(reference)}
    sys.path[:] = [
        each for each in sys.path if each in _trace.search_path or each not in _trace.parked
    ]
    before, _trace.is_on = list(sys.path), True
    try:
        yield _trace.files
    finally:
        _trace.is_on = False
        _trace.search_path += [entry for entry in sys.path if entry not in before]
        # Models built earlier may still import inside `forward`.
        sys.path += [entry for entry in _trace.parked if entry not in sys.path]


def libraries(reference: str, files: Iterable[str], modules: Iterable[str] = ()) -> dict[str, str]:
    """The version of each installed library that the code imports, or that `modules` are from."""
    siblings = user_code.source_files(reference)
    texts: list[str | bytes] = [Path(file).read_bytes() for file in files if file.endswith(".py")]
    texts += siblings.values()
    named = {module.partition(".")[0] for text in texts for module in _imported(text)}
    named -= {Path(sibling).parts[0].removesuffix(".py") for sibling in siblings}
    named |= {module.partition(".")[0] for module in modules if module[:1] != "_"}
    named -= {*sys.stdlib_module_names, *_FRAMEWORK, *_OUR_PACKAGES, ""}
    named = set(filter(_is_installed, named))  # listing the libraries takes a second
    providers = importlib.metadata.packages_distributions() if named else {}
    found = {library for module in named for library in providers.get(module, ())}
    return {library: importlib.metadata.version(library) for library in sorted(found)}


def any_changed(files: Mapping[str, str | None], versions: Mapping[str, str]) -> bool:
    try:
        if any(importlib.metadata.version(name) != was for name, was in versions.items()):
            return True
    except importlib.metadata.PackageNotFoundError:
        return True
    return any(_digest(path) != was for path, was in files.items())


def _digest(path: str | Path) -> str | None:
    """None if the file has gone."""
    with suppress(OSError), Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def _is_users(file: str) -> bool:
    path = Path(file)
    return (
        not {"site-packages", "dist-packages"} & set(path.parts)
        and not any(map(path.is_relative_to, _UNWATCHED))
        and path.is_file()
    )


def _is_installed(module: str) -> bool:
    with suppress(ImportError, ValueError):
        spec = importlib.util.find_spec(module)
        return spec is not None and not _is_users(spec.origin or "")
    return False


def _caller() -> str:
    """The file of the code that called `open`, or pathlib for it."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("pathlib"):
        frame = frame.f_back
    return frame.f_code.co_filename


def _file_of(module: Any) -> str:
    # Not by getattr, which wakes a lazy module.
    file = getattr(module, "__dict__", {}).get("__file__")
    return str(Path(file).absolute()) if isinstance(file, str) else ""


def _imported(source: str | bytes) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            match node:
                case ast.Import(names=aliases):
                    yield from (alias.name for alias in aliases)
                case ast.ImportFrom(module=str(module), level=0):
                    yield module
                case ast.Call(func=called, args=[ast.Constant(value=str(module)), *_]):
                    if ast.unparse(called).endswith(("import_module", "__import__")):
                        yield module

"""Loads `file.py:function` from a user's folder without disturbing the process.

Putting the folder on `sys.path` would let a user's `models.py` or `analysis.py` shadow our
packages, or ours shadow theirs. Instead the folder becomes a private package, and the user's
modules get an `__import__` that looks for their siblings there. That also serves an import inside
a function, which runs long after loading.
"""

import ast
import builtins
import hashlib
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path, PurePosixPath
from types import FrameType, ModuleType
from typing import Any

from models.errors import ModelError


def is_reference(name: str) -> bool:
    """Whether `name` points into a Python file, rather than naming something built in."""
    return ":" in name or name.lower().endswith(".py")


def source_files(reference: str) -> dict[str, str]:
    """The text of the file, first, and of each sibling that it imports, directly or not.

    Keys are relative to the file's folder. Nothing is executed.
    """
    entry, _ = _parse(reference)
    sources: dict[str, str] = {}
    pending = [entry.name]
    while pending:
        name = pending.pop()
        if name in sources:
            continue
        path = entry.parent / name
        try:
            sources[name] = importlib.util.decode_source(path.read_bytes())
            tree = ast.parse(sources[name])
        except SyntaxError as error:
            raise ModelError(f"{path}, line {error.lineno or 1}: {error.msg}") from error
        except (OSError, ValueError) as error:
            raise ModelError(f"cannot read {path}: {error}") from error
        pending += [file for file in _candidates(tree, name) if (entry.parent / file).is_file()]
    return sources


def package_name(reference: str) -> str:
    """Of the private package that holds this version of the file and its siblings."""
    return _UserPackage(_parse(reference)[0].parent, source_files(reference)).name


def load_function(reference: str) -> Callable[..., Any]:
    """Runs the file, once for each version of its source, and returns the function."""
    entry, function_name = _parse(reference)
    package = _UserPackage(entry.parent, source_files(reference))
    if package.name not in sys.modules:
        sys.meta_path.insert(0, package)
        importlib.import_module(package.name)
    with explaining_errors(reference):
        module = importlib.import_module(package.module_name(entry.name))
    function = getattr(module, function_name, None)
    if not callable(function):
        defined = [
            name
            for name, value in vars(module).items()
            if callable(value) and getattr(value, "__module__", None) == module.__name__
        ]
        raise ModelError(
            f"{entry} has no function {function_name!r}; it defines {', '.join(defined) or 'none'}"
        )
    return function


@contextmanager
def explaining_errors(reference: str, doing: str = "") -> Iterator[None]:
    """Turns any failure into a ModelError with the innermost line of the user's own code."""
    try:
        yield
    except (Exception, SystemExit) as error:
        place = _innermost(traceback.walk_tb(error.__traceback__)) or reference
        raise ModelError(f"{place}{doing}: {type(error).__name__}: {error}") from error


def users_line() -> str | None:
    """The line of the user's own code that led to this call."""
    return _innermost(reversed(list(traceback.walk_stack(sys._getframe()))))


def _innermost(frames: Iterable[tuple[FrameType, int]]) -> str | None:
    places = [
        f"{frame.f_code.co_filename}, line {line}"
        for frame, line in frames
        if isinstance(frame.f_globals.get("__loader__"), _UserPackage)
    ]
    return places[-1] if places else None


def _parse(reference: str) -> tuple[Path, str]:
    file, _, function_name = reference.rpartition(":")
    if not file.lower().endswith(".py") or not function_name.isidentifier():
        raise ModelError(f"{reference!r} must name a file and a function, as in my_net.py:build")
    path = Path(file).expanduser().absolute()
    if not path.is_file():
        raise ModelError(f"the file {path} does not exist")
    return path, function_name


def _candidates(tree: ast.AST, importer: str) -> Iterator[str]:
    """Every file, relative to the user's folder, that an import in `tree` could run."""
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        prefix: list[str] = []
        if isinstance(node, ast.ImportFrom):
            prefix += PurePosixPath(importer).parts[: -node.level]
            prefix += node.module.split(".") if node.module else []
        for alias in node.names:
            parts = [*prefix, *alias.name.split(".")]
            for depth in range(1, len(parts) + 1):
                stem = "/".join(parts[:depth])
                yield from (f"{stem}.py", f"{stem}/__init__.py")


class _UserPackage(MetaPathFinder, Loader):
    """Serves the given sources, and nothing else, as a package. It writes no bytecode."""

    def __init__(self, folder: Path, sources: dict[str, str]) -> None:
        digest = hashlib.sha256(repr((folder, sources)).encode()).hexdigest()
        self.name = f"_user_code_{digest[:12]}"
        self._paths = {self.module_name(file): str(folder / file) for file in sources}
        self._texts = {str(folder / file): text for file, text in sources.items()}

    def module_name(self, file: str) -> str:
        parts = PurePosixPath(file.removesuffix("/__init__.py").removesuffix(".py")).parts
        return ".".join([self.name, *(part.replace(".", "_") for part in parts)])

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if fullname in self._paths:
            file = self._paths[fullname]
            folders: list[str] | None = [] if Path(file).name == "__init__.py" else None
            return importlib.util.spec_from_file_location(
                fullname, file, loader=self, submodule_search_locations=folders
            )
        if any(name.startswith(f"{fullname}.") for name in self._paths):
            return ModuleSpec(fullname, None, is_package=True)
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = {**vars(builtins), "__import__": self._import}
        path = self._paths[module.__name__]
        exec(compile(self._texts[path], path, "exec", dont_inherit=True), vars(module))

    def _import(
        self,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        if level == 0 and self.find_spec(f"{self.name}.{name.partition('.')[0]}"):
            globals, level = {"__package__": self.name}, 1
        return __import__(name, globals, locals, fromlist, level)

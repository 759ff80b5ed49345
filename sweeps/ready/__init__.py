"""The ready-made sweeps: the YAML files beside this one."""

from pathlib import Path

from ace_ray.wording import suggestion
from sweeps.errors import SweepError


def files() -> dict[str, Path]:
    return dict(sorted((path.stem, path) for path in Path(__file__).parent.glob("*.yaml")))


def find(name: str) -> Path:
    known = files()
    if name.lower() in known:
        return known[name.lower()]
    beside = Path(name).parent.glob("*")
    nearby = [str(path) for path in beside if path.is_dir() or path.suffix in (".yaml", ".yml")]
    hint = suggestion(name, [*nearby, *known])
    raise SweepError(f"{name} is neither a file, a folder nor a ready-made sweep. {hint}")

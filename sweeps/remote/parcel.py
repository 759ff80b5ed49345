"""A sweep with the files that it names, laid out so that it runs the same from any folder.

Everything is named by its content, so what the head or the store has already is not sent again.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from ace_ray import images
from models import user_code
from sweeps.planning.data import survey
from sweeps.planning.variants import sha256, weights_files
from sweeps.remote.head import Head
from sweeps.spec.loading import to_yaml
from sweeps.spec.schema import Resources, Spec
from sweeps.store.keys import digest
from sweeps.store.references import UPLOADS


def is_on_this_disk(source: str) -> bool:
    """A spec's paths are absolute. The head makes digits and downloads cifar10 by itself."""
    return source.removeprefix("imagenet50:").startswith(("/", "file://"))


def upload_images(spec: Spec, head: Head, cache: Path, say: Callable[[str], None]) -> str:
    """Copies the images into the cluster's store, and returns their source there."""
    catalogue = survey(spec.data, cache)
    name = f"{UPLOADS}/images-{digest([catalogue.digest, catalogue.entries['name'].tolist()])}"
    base, mark, query = head.file.settings.store.partition("?")
    source = f"{base.rstrip('/')}/{name}{mark}{query}"
    say(f"Uploading {len(catalogue.entries):,} images, unless the store has them.")
    if "://" in source:
        images.pack(catalogue, source)
    else:  # a folder that the nodes mount, and this machine may not
        images.pack(catalogue, str(cache / name))
        head.send(cache / name, source)
    return source


def ship(spec: Spec, source: str, head: Head) -> str:
    """Sends the sweep, reading its images from `source`. Returns its file's path on the head."""
    settings = head.file.settings
    with tempfile.TemporaryDirectory() as folder:
        file = lay_out(spec, source, settings.resources, Path(folder))
        return f"{head.send(Path(folder), f'{settings.home}/cache/submitted')}/{file.name}"


def lay_out(spec: Spec, source: str, defaults: Resources, folder: Path) -> Path:
    """Writes the sweep's file into `folder`, beside links to the user's code and weights."""
    given: dict[str, Any] = yaml.safe_load(to_yaml(spec))
    # The default size follows from the source's name, which an upload changes.
    given["data"] |= {"source": source, "size": spec.data.sizes}
    given["resources"] = defaults.model_dump(exclude_none=True) | given.get("resources", {})
    for model in given["models"]:
        model["name"] = _code(model["name"], folder)
        if "weights" in model:
            model["weights"] = [_weights(each, folder) for each in model["weights"]]
    if spec.prune:
        given["prune"]["criteria"] = [_code(each, folder) for each in spec.prune.criteria]
    text = yaml.safe_dump(given, sort_keys=False, allow_unicode=True)
    file = folder / f"{digest(text)}.yaml"
    file.write_text(text, encoding="utf-8")
    return file


def _code(name: str, folder: Path) -> str:
    if not user_code.is_reference(name):
        return name
    reference = Path(name)
    files = [reference.parent / each for each in user_code.source_files(name)]
    return f"{_link(files, reference.parent, folder)}/{reference.name}"


def _weights(weights: str, folder: Path) -> str:
    path = Path(weights)
    if not path.is_absolute():
        return weights
    return f"{_link(weights_files(path), path.parent, folder)}/{path.name}"


def _link(files: list[Path], root: Path, folder: Path) -> str:
    named = {file.relative_to(root).as_posix(): file for file in files}
    content = digest({name: sha256(file) for name, file in named.items()})
    for name, file in named.items():
        link = folder / content / name
        link.parent.mkdir(parents=True, exist_ok=True)
        if not link.exists():
            link.symlink_to(file)
    return f"./{content}"

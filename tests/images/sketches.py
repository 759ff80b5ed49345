"""Small sources in the shape of published data sets. A survey decodes nothing, so neither do we."""

import re
import shlex
from itertools import product


def expand(*patterns):
    """Paths from patterns with shell braces: {train,test}/{ant,bee}/{1,2}.png."""
    return [
        "".join(parts)
        for pattern in patterns
        for parts in product(*(part.split(",") for part in re.split("[{}]", pattern)))
    ]


def pictures(*patterns):
    """A file for each path, or three for each folder, all with different bytes."""
    paths = [
        f"{path}{re.sub(r'[^0-9A-Za-z]', '', path)}_{n}.jpg" if path.endswith("/") else path
        for path in expand(*patterns)
        for n in range(3)
    ]
    return {path: path for path in paths}


def listing(files, prefix, line, header=""):
    """A line for each file under `prefix`, from its path, name, stem, folder and row number."""
    rows = [path for path in files if path.startswith(prefix)]
    cells = ((path, *f"/{path}".split("/")[-2:]) for path in rows)
    return header + "".join(
        line(path=path, folder=folder, name=name, stem=name.rpartition(".")[0], n=n) + "\n"
        for n, (path, folder, name) in enumerate(cells)
    )


def summary(catalogue):
    """The classes, and the number of images in each split."""
    return " ".join(catalogue.classes), catalogue.entries["split"].value_counts().to_dict()


def offers(message):
    """The settings that a message offers, each with the number of classes that it promises."""
    found = re.findall(r"(data\.(?:layout|label)=.*?) gives (\d+) classes", message)
    return [
        (dict(word[5:].split("=", 1) for word in shlex.split(settings)), int(classes))
        for settings, classes in found
    ]

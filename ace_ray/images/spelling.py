"""Which labels, as people typed them, name the same class."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence

_SYMBOL_LENGTH = 2  # In names this short, case carries meaning: letters, genotypes, elements.


def bare(label: str) -> str:
    """Without what people and programs vary: case, spacing, a final full stop, 1.0 for 1."""
    spaced = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    return re.sub(r"^(\d+)\.0+$", r"\1", spaced.rstrip(".\0"))


def class_names(uses: Mapping[tuple[str, str], int], notes: list[str]) -> dict[str, str]:
    """The class of each label, given the number of images of each (label, split).

    Labels that differ only in case, spacing or a final full stop take train's commonest spelling.
    """
    names = {label: unicodedata.normalize("NFC", label) for label, _ in uses}
    alike = defaultdict(list)
    for label, split in sorted(uses, key=lambda use: (use[1] != "train", -uses[use], use)):
        alike[bare(label)].append((names[label], split))
    merged: dict[str, str] = {}
    for common, places in alike.items():
        spellings = list(dict.fromkeys(name for name, _ in places))
        if len(spellings) == 1:
            continue
        listed = " and ".join(map(repr, spellings))
        side_by_side = len({split for _, split in places}) < len(set(places))
        if side_by_side and len(common) <= _SYMBOL_LENGTH and not common.isdecimal():
            notes.append(f"{listed} were read as separate classes.")
        else:
            merged |= dict.fromkeys(spellings, spellings[0])
            notes.append(f"{listed} were read as one class.")
    return {label: merged.get(name, name) for label, name in names.items()}


def as_known(classes: Mapping[str, str], known: Sequence[str]) -> dict[str, str]:
    """Each label's class, spelled as the one `known` class that it is a variant of."""
    variants = defaultdict(list)
    for name in known:
        variants[bare(name)].append(name)
    matches = {name: variants[bare(name)] for name in classes.values()}
    return {k: matches[name][0] if len(matches[name]) == 1 else name for k, name in classes.items()}

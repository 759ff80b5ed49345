"""A source's folders as a tree, and which of them are splits."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ace_ray.images.readers.names import around_split, split_in, split_named, words

Folder = tuple[str, ...]


@dataclass
class Branch:
    """A folder. Its images are counted by split: those of its own, and those at any depth."""

    children: dict[str, Branch] = field(default_factory=dict)
    own: Counter[str] = field(default_factory=Counter)
    below: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, folders: Iterable[tuple[Folder, str, int]]) -> Branch:
        """From each folder with its split and its number of images."""
        root = cls()
        for folder, split, size in folders:
            branch = root
            branch.below[split] += size
            for name in folder:
                if name not in branch.children:
                    branch.children[name] = cls()
                branch = branch.children[name]
                branch.below[split] += size
            branch.own[split] += size
        return root

    def at(self, folder: Folder) -> Branch:
        return self.children[folder[0]].at(folder[1:]) if folder else self

    @property
    def size(self) -> int:
        return self.below.total()

    @property
    def only_holds_folders(self) -> bool:
        """A cover picture or two among the subfolders do not count."""
        return all(5 * self.own[split] < size for split, size in self.below.items())

    @property
    def forks(self) -> bool:
        return self.only_holds_folders and len(self.at(self.chain()).children) > 1

    def chain(self) -> Folder:
        """The way down for as long as there is just one subfolder."""
        if len(self.children) != 1:
            return ()
        ((name, child),) = self.children.items()
        return (name, *child.chain())


def split_folders(branch: Branch, folder: Folder = ()) -> dict[Folder, str]:
    """The uppermost folders that stand for splits, and the split of each."""
    if found := _splits_among(branch.children, folder[-1] if folder else ""):
        return {(*folder, name): split for name, split in found.items()}
    return {
        inner: split
        for name, child in branch.children.items()
        for inner, split in split_folders(child, (*folder, name)).items()
    }


def _splits_among(folders: Mapping[str, Branch], parent: str) -> dict[str, str]:
    """Freight_train and test_tube are classes, so a longer name needs a partner to be a split."""
    parsed = {name: parts for name in folders if (parts := around_split(name))[0]}
    alike = defaultdict(set)
    for split, rest in parsed.values():
        alike[rest].add(split)
    worded = {name: split for name, (split, _) in parsed.items() if split_in(name)}
    paired = {name: split for name, (split, rest) in parsed.items() if len(alike[rest]) > 1}
    if len(parsed) < len(folders) and all(parsed[n][1] and not folders[n].children for n in paired):
        paired = {}  # Flat, and among flat classes: retrain and retest.
    forking = {name for name, branch in folders.items() if parsed and branch.forks}
    if paired or (len(set(worded.values())) > 1 and forking and forking <= worded.keys()):
        # Beside Test, test-multiple_fruits is something else.
        exact = set(map(split_named, folders))
        found = {n: s for n, s in (worded | paired).items() if split_named(n) or s not in exact}
        final = [name for name in found if "evaluation" in words(name)]
        if "test" not in found.values() and list(found.values()).count("val") > len(final):
            return found | dict.fromkeys(final, "test")  # Beside validation, it comes last.
        return found
    plain = all(parsed[name][1] in ("", "".join(words(parent))) for name in worded)
    return worded if plain and len(worded) == len(folders) else {}

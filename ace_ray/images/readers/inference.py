"""The layout that a source's folders prove, when `data.layout` does not give one."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from ace_ray.images.readers.choices import Undecided
from ace_ray.images.readers.layouts import Meaning, pattern
from ace_ray.images.readers.levels import class_labels
from ace_ray.images.readers.names import (
    ANNOTATION,
    CONTAINER,
    EXTRA,
    UNLABELLED,
    are_batches,
    are_serial,
    are_views,
    count_up,
    is_a,
    is_placeholder,
    split_in,
    split_named,
)
from ace_ray.images.readers.tree import Branch, Folder, split_folders
from ace_ray.images.readers.unlabelled import false_labels
from ace_ray.images.spelling import bare
from ace_ray.wording import some


class Outline(NamedTuple):
    """The splits of a source. What is left of each folder's path names its class at some level."""

    rests: dict[Folder, tuple[Folder, str]]  # That rest, and the folder's split.
    before: str  # The layout above the rest,
    after: str = ""  # and below it.
    wrapped: int = 0  # Levels between `before` and the rest that only wrap.


def infer(sizes: Mapping[Folder, int], known: Collection[str]) -> dict[Folder, Meaning]:
    """What each folder of images means. `known` are the classes of a model to be scored."""
    root = Branch.of((folder, "", size) for folder, size in sizes.items())
    outline = _outline(root, _top(root), sizes)
    if known and (meanings := _by_known_classes(outline, sizes, known)):
        return meanings
    rests = outline.rests
    # The only patient of test/patient/class is no false label.
    deep = {rest[0] for rest, _ in rests.values() if rest[1:] and not is_a(rest[-1], CONTAINER)}
    false = false_labels((rest[0], split) for rest, split in rests.values() if rest)
    false -= {use for use in false if use[0] in deep and not is_placeholder(use[0])}
    counts: Counter[tuple[Folder, str]] = Counter()
    for folder, (rest, split) in rests.items():
        if rest and (rest[0], split) not in false:
            counts[rest, split] += sizes[folder]
    if (labels := class_labels(counts)) is None:
        deepest = max(counts, key=lambda placed: (len(placed[0]), placed))[0]
        raise Undecided(
            f"The folders do not show which level of {'/'.join(deepest)}/ is the class.",
            _each_level(outline, counts),
        )
    meanings = {f: Meaning(labels.get(placed, ""), placed[1]) for f, placed in rests.items()}
    _check_splits_agree(meanings, outline)
    return meanings


def _top(root: Branch) -> Folder:
    """The folder that holds the classes or splits: past wrappers, and past docs/ beside images/."""
    top = root.chain()
    inside = root.at(top).children
    main = [name for name in inside if not is_a(name, ANNOTATION, EXTRA, UNLABELLED)]
    if len(main) == 1 and (is_a(main[0], CONTAINER) or split_named(main[0]) == "train"):
        branch = inside[main[0]]
        if branch.forks or main[0].casefold().endswith("images"):
            return (*top, main[0], *_top(branch))
    return top


def _outline(root: Branch, top: Folder, folders: Collection[Folder]) -> Outline:
    branch = root.at(top)
    inside = [folder for folder in folders if folder[: len(top)] == top]
    splits = split_folders(branch, top)
    parents = sorted({folder[:-1] for folder in splits})
    in_splits = sum(root.at(folder).size for folder in splits)
    if len(set(splits.values())) < 2 and in_splits < branch.size - branch.own.total():
        splits = {}
    if not splits:
        return _classes_first(branch, top, inside)
    owner = {f: f[:n] for f in inside for n in range(len(f) + 1) if f[:n] in splits}
    if sets := [parent for parent in parents if len(parents) > 1 and _holds_classes(root, parent)]:
        raise Undecided(
            f"{some(f'{pattern(parent)}/' for parent in parents)} each hold splits.",
            [pattern(parent, "split", "class") for parent in sets[:8]]
            + [pattern(top, levels) for levels in ("any/split/class", "class/split")],
        )
    strays = [f for f in inside if f not in owner and not any(map(_is_aside, f[len(top) :]))]
    is_one_set = parents == [top] or (
        len(parents) == 1
        and 2 * in_splits > branch.size
        and any(root.at(folder).forks for folder in splits)
    )
    if is_one_set:
        skips = _wrappers(root, splits)
        rests = {f: (f[len(s) + skips[s] :], splits[s]) for f, s in owner.items()}
        return Outline(rests, pattern(parents[0], "split"), wrapped=max(skips.values()))
    if set(strays) - {top}:
        raise Undecided(
            f"{pattern(parents[0])}/ holds splits, but {pattern(max(strays))}/ lies in none.",
            [
                pattern(parents[0], "split", "class"),
                pattern(top, "class", "split"),
                pattern(top, "class"),
            ],
        )
    rests = {f: (s[len(top) : -1], splits[s]) for f, s in owner.items()}
    return Outline(rests, pattern(top), "split")


def _classes_first(branch: Branch, top: Folder, folders: list[Folder]) -> Outline:
    """Class folders at the top, perhaps with a test folder or unlabelled images among them."""
    inside = branch.children
    classes = {bare(name) for name in inside if not split_named(name)}
    held_out, aside = {}, set()
    for name, child in sorted(inside.items()):
        split = split_named(name)
        is_train = split == "train" or (split_in(name) == "train" and _name_classes(child.children))
        if is_train and len(child.children) > 1 and not child.own:  # Else it is a vehicle.
            raise Undecided(
                f"{name}/ looks like a split, unlike {some(sorted(inside.keys() - {name}))}.",
                [
                    pattern((*top, name), "class"),
                    pattern(top, "any", "class"),
                    pattern(top, "class"),
                ],
            )
        if split and classes & set(map(bare, child.children)):
            held_out[name] = split
        elif len(inside) > 2 and (split == "test" or is_a(name, UNLABELLED)):
            aside.add(name)
    rests = {}
    for folder in folders:
        rest = folder[len(top) :]
        if rest and rest[0] in held_out:
            rests[folder] = rest[1:], held_out[rest[0]]
        elif not rest or rest[0] not in aside:
            rests[folder] = rest, "train" if held_out else ""
    return Outline(rests, pattern(top))


def _is_aside(name: str) -> bool:
    return is_a(name, EXTRA, UNLABELLED)


def _holds_classes(root: Branch, parent: Folder) -> bool:
    """Whether the splits in this folder share subfolders: then it is a data set, and no class."""
    splits = root.at(parent).children.values()
    uses = Counter(name for split in splits for name in split.at(split.chain()).children)
    return _name_classes([name for name in uses if uses[name] > 1])


def _name_classes(names: Collection[str]) -> bool:
    incidental = are_views(names) or are_batches(names) or are_serial(names)
    return len(names) > 1 and (count_up(names) or not incidental)


def _wrappers(root: Branch, splits: Collection[Folder]) -> dict[Folder, int]:
    """How many folders only wrap each split's classes: one in seg_train/seg_train/forest."""
    chains = {split: root.at(split).chain() for split in splits}
    forks = [root.at(split + chain).children for split, chain in chains.items()]
    classes = {bare(name) for children in forks for name in children}
    skips = {}
    for split, chain in chains.items():
        unforked = max(len(chain) - (not root.at(split + chain).children), 0)
        ends = (
            depth
            for depth, name in enumerate(chain)
            if bare(name) in classes or (is_placeholder(name) and not is_a(name, CONTAINER))
        )
        skips[split] = next(ends, unforked)
    return skips


def _by_known_classes(
    outline: Outline, sizes: Mapping[Folder, int], known: Collection[str]
) -> dict[Folder, Meaning]:
    """The first folder named as a known class gives the label, if most images lie in such a one."""
    names = set(map(bare, known))
    meanings, matched = {}, 0
    for folder, (rest, split) in outline.rests.items():
        path = rest if split else folder
        runs = ("/".join(path[i:j]) for j in range(1, len(path) + 1) for i in range(j))
        label = next((run for run in runs if bare(run) in names), "")
        matched += sizes[folder] * bool(label)
        if not label and rest and not is_a(rest[0], CONTAINER):
            label = rest[0]
        meanings[folder] = Meaning(label, split)
    labelled = sum(sizes[folder] for folder, meaning in meanings.items() if meaning.label)
    return meanings if 2 * matched > labelled else {}


def _each_level(outline: Outline, counts: Mapping[tuple[Folder, str], int]) -> list[str]:
    depth = min(len(rest) for rest, _ in counts) + outline.wrapped
    options = [*(("any",) * level for level in range(depth)), ("...",)]
    layouts = [(outline.before, *above, "class", outline.after) for above in options]
    sizes: Counter[str] = Counter()
    for (rest, _), size in counts.items():
        sizes[rest[0]] += size
    ((largest, size),) = sizes.most_common(1)
    if 3 * size > 2 * sizes.total() and depth == 1:  # The data set, with odd folders beside it.
        layouts.append((outline.before, pattern((largest,)), "class", outline.after))
    return ["/".join(filter(None, levels)) for levels in layouts]


def _check_splits_agree(meanings: Mapping[Folder, Meaning], outline: Outline) -> None:
    labels: defaultdict[str, set[str]] = defaultdict(set)
    for meaning in meanings.values():
        labels[meaning.split] |= {bare(meaning.label)} - {""}
    trained = labels.get("train", set())
    for split, present in sorted(labels.items()):
        if len(trained) > 1 and len(present) > 1 and not present & trained:
            folder, (rest, _) = min(
                i for i in outline.rests.items() if i[1][0] and i[1][1] == "train"
            )
            raise Undecided(
                f"The {split} split has none of train's classes, but {some(sorted(present), 3)}.",
                [pattern(folder[: -len(rest)], "class"), ".../class"],
            )

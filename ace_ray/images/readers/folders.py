"""Labels images by the folders that they lie in."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from ace_ray.images.catalogue import Reading, Sample, grouped_by_path
from ace_ray.images.io.files import File
from ace_ray.images.io.formats import is_image, refuse_unreadable
from ace_ray.images.readers.choices import Undecided
from ace_ray.images.readers.inference import infer
from ace_ray.images.readers.layouts import (
    FROM_NAME,
    Meaning,
    apply_layout,
    label_in_name,
    pattern,
)
from ace_ray.images.readers.names import (
    ANNOTATION,
    CONTAINER,
    EXTRA,
    UNLABELLED,
    are_batches,
    are_serial,
    are_views,
    is_a,
    split_in,
)
from ace_ray.images.readers.tree import Branch, Folder
from ace_ray.images.readers.unlabelled import false_labels
from ace_ray.images.spelling import bare
from ace_ray.wording import count, some

FEWEST_GROUPS = 5  # in a class: with fewer, whole ones would leave too little to train on


class NoClassFolders(Undecided):
    """Folders do not label the images, though a table might."""


class ImageFolders:
    """The files of a folder or an archive, sorted into images and others."""

    def __init__(self, files: Sequence[File]) -> None:
        self._files = files
        self.images: defaultdict[Folder, list[File]] = defaultdict(list)
        self.others: list[File] = []
        for file in files:
            if is_image(file):
                self.images[_folder(file)].append(file)
            elif file.name:
                self.others.append(file)
        self.all = [file for group in self.images.values() for file in group]
        refuse_unreadable(self.others, self.all)
        self._sizes = {folder: len(group) for folder, group in self.images.items()}
        self._top = Branch.of((folder, "", 1) for folder in self.images).chain()

    def samples(self, reading: Reading) -> list[Sample]:
        """The images that the layout has a place for. Some may be in a split, but lack a label."""
        if not self.images:
            held = f", only {some(sorted(file.path for file in self.others))}" * bool(self.others)
            raise NoClassFolders(f"{reading.source} holds no images{held}.")
        if reading.layout:
            meanings = apply_layout(reading.layout, self.images, len(self._top))
        else:
            meanings = infer(self._sizes, reading.known_classes)
        samples = [
            Sample(file, label_in_name(file.name) if label == FROM_NAME else label, split, group)
            for folder, (label, split, group) in meanings.items()
            for file in self.images[folder]
        ]
        false = false_labels({(sample.label, sample.split) for sample in samples if sample.label})
        samples = [s._replace(label="") if (s.label, s.split) in false else s for s in samples]
        own_name = PurePosixPath(reading.source).name
        known = set(map(bare, reading.known_classes))
        inside = set(map(bare, {sample.label for sample in samples}))
        if bare(own_name) in known and not known & inside and not reading.layout:
            return [Sample(file, own_name) for file in self.all]
        self._check(samples, meanings, reading)
        return samples

    def finish(self, samples: list[Sample], used: Sequence[File], reading: Reading) -> list[Sample]:
        """The labelled samples, named from their top folder. Notes all that is left out."""
        notes, top = reading.notes, self._top
        labelled = [sample for sample in samples if sample.label]
        if top:
            notes.append(f"Classes were read from {'/'.join(top)}/.")
        if grouped := self._grouped(labelled, reading):
            labelled, groups = grouped, some(sorted({sample.group for sample in grouped}), 3)
            notes.append(f"Each subfolder such as {groups} stays in one split.")
        else:
            notes += self._nesting(labelled, reading)
        notes += ignored(self._empty_folders(used), "folder", "without images")
        bare_splits = {sample.split for sample in samples} - {s.split for s in labelled} - {""}
        for split in sorted(bare_splits):
            names = sorted(sample.file.path for sample in samples if sample.split == split)
            notes.append(
                f"Set aside the {split} split, which has no labels: "
                f"{count(len(names), 'image')} ({some(names, 3)})."
            )
        placed = {s.file.path for s in samples if s.label or s.split in bare_splits}
        loose = [file.path for file in self.all if file.path not in placed]
        notes += ignored(loose, "image", "outside any class folder")
        notes += ignored([f.path for f in {*self.others} - {*used}], "file", "of another kind")
        if start := sum(len(name) + 1 for name in top):
            prefix = "/".join(top) + "/"
            labelled = [
                Sample(File(s.file.path[start:], *s.file[1:]), *s[1:])
                if s.file.path.startswith(prefix)
                else s
                for s in labelled
            ]
        return grouped_by_path(labelled, reading.group)

    def _check(
        self, samples: list[Sample], placed: dict[Folder, Meaning], reading: Reading
    ) -> None:
        labels = {sample.label for sample in samples} - {""}
        if reading.layout:
            if not labels:
                example = min(file.path for file in self.all)
                raise Undecided(
                    f"No image fits data.layout {reading.layout!r}. One lies at {example}.",
                    ["split/class", "class", "split/.../class", ".../class"],
                )
            return
        loose = [f for f in self.images if not placed.get(f, Meaning()).label]
        # An unlabelled test folder is usual. Elsewhere, so many loose images mean a misread layout.
        stray = sum(self._sizes[folder] for folder in loose if not _may_lack_labels(folder))
        beside_masks = any(label.casefold() == "images" for label in labels) and all(
            is_a(label, CONTAINER, ANNOTATION) for label in labels
        )
        enough = len(labels) > (0 if reading.known_classes else 1) and not beside_masks
        if enough and stray <= sum(bool(sample.label) for sample in samples):
            return
        examples = some(
            sorted(file.path for f in loose or self.images for file in self.images[f]), 3
        )
        found = f", {min(labels)}" if len(labels) == 1 else ""
        problem = [
            f"{reading.source} holds only one class{found}, or images without one: {examples}. "
            "A classifier needs two classes or more.",
            *ignored(self._empty_folders(), "folder", "without images"),
            "Give a folder with a subfolder for each class, or a CSV of paths and labels.",
        ]
        fullest = max(sorted(self._sizes), key=self._sizes.__getitem__)
        choices = ["split/name", pattern(fullest, "name")]
        if len(labels) > 1:
            choices += ["split/class" if any(s.split for s in samples) else "class"]
        raise NoClassFolders(" ".join(problem), choices)

    def _grouped(self, samples: list[Sample], reading: Reading) -> list[Sample]:
        """Each in the group of its subfolder, if those are patients, videos or the like."""
        if reading.layout or reading.group or any(s.split or s.group for s in samples):
            return []
        grouped, groups = [], defaultdict(set)
        for sample in samples:
            match _folder(sample.file)[len(self._top) :]:
                case label, group, *_ if label == sample.label:
                    grouped.append(sample._replace(group=group))
                    groups[label].add(group)
                case _:
                    return []
        names = set().union(*groups.values())
        enough = min(map(len, groups.values()), default=0) >= FEWEST_GROUPS
        return grouped if enough and (are_batches(names) or are_serial(names)) else []

    def _nesting(self, samples: list[Sample], reading: Reading) -> list[str]:
        """Says how folders within folders were taken, and how to keep a patient's together."""
        if reading.layout:
            return []
        above, below = set(), defaultdict(set)
        for folder, label in {(_folder(sample.file), sample.label) for sample in samples}:
            inner = folder[len(self._top) :]
            names = [name for name in inner if not (split_in(name) or is_a(name, CONTAINER))]
            if label in names:
                above.update(names[: names.index(label)])
                below[label].update(names[names.index(label) + 1 :][:1])
        notes = []
        if above:
            notes.append(f"The classes are the folders inside {some(sorted(above))}.")
        if parts := sorted(set().union(*below.values())):
            notes.append(f"Subfolders such as {some(parts, 3)} were read as parts of their class.")
            nested = all(len(_folder(sample.file)) > len(self._top) + 1 for sample in samples)
            free = not (above or reading.group or any(sample.split for sample in samples))
            if free and nested and min(map(len, below.values())) > 2 and not are_views(parts):
                notes[-1] += " To keep each in one split, set data.layout=class/group."
        return notes

    def _empty_folders(self, used: Sequence[File] = ()) -> list[str]:
        useful = [*self.images, *map(_folder, used)]
        filled = {folder[:depth] for folder in useful for depth in range(len(folder) + 1)}
        listed = [PurePosixPath(file.path).parts for file in self._files if not file.name]
        return ["/".join(f) for f in listed if f not in filled and f[:-1] in filled]


def ignored(names: list[str], noun: str, why: str) -> list[str]:
    return [f"Ignored {count(len(names), noun)} {why}: {some(sorted(names))}."] if names else []


def _folder(file: File) -> Folder:
    return tuple(file.path.split("/")[:-1])


def _may_lack_labels(folder: Folder) -> bool:
    return any(split_in(name) or is_a(name, UNLABELLED, ANNOTATION, EXTRA) for name in folder)

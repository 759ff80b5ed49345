"""What the name of a folder, file or column gives away: a split, a batch, or no label at all."""

import re
from collections.abc import Collection

from ace_ray.images.spelling import bare

SPLIT_WORDS = {
    **dict.fromkeys(["train", "training", "trainval", "treino", "treinamento"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "validação", "validacao"], "val"),
    **dict.fromkeys(["dev", "eval", "evaluation"], "val"),
    **dict.fromkeys(["test", "testing", "holdout", "teste"], "test"),
    **dict.fromkeys(["calibration", "calib"], "calibration"),
}
_SPLIT = "|".join(sorted(SPLIT_WORDS, key=len, reverse=True))
_FILLER = r"set|data|dataset|images|imgs?|split|seg"
_SPLIT_NAME = re.compile(rf"(?:(?:{_FILLER})[-_ ])?({_SPLIT})[-_ ]?(?:{_FILLER})?")

# Each of these is matched against a whole name, or against one of its `words`.
CONTAINER = re.compile(r"(jpeg|all|raw)?(images?|imgs?)|photos|pics|pictures|jpe?g|png|data(set)?")
ANNOTATION = re.compile(r"annotations?|masks?|segmentations?|trimaps|labels?|gt|groundtruth")
EXTRA = re.compile(r"docs?|assets|figures?|papers?|src|meta(data)?|samples?|examples?|thumbnails")
LISTS = re.compile(r"meta(data)?|lists?|splits?|imagesets")
PART = re.compile(r"part|batch|shard|chunk")
UNLABELLED = re.compile(r"unlabell?ed|unsorted|(to|single)?pred(ict(ions?)?)?|inference")
_UNKNOWN = re.compile(r"unknown|nolabels?|none|null|nan|unclassified|all|")
_BATCH = re.compile(
    r"(patient|subject|case|slide|specimen|video|clip|seq|sequence|session|batch|lot|part|fold|run"
    r"|day|week|month|year|site|hospital|lab|farm|cam|camera|device|scanner|source|shard|chunk)s?"
)
_VIEW = re.compile(
    r"front|back|rear|side|top|bottom|left|right|dorsal|ventral|lateral|close|closeups?|wide|far"
    r"|day|night|morning|evening|indoors?|outdoors?|phone|camera|webcam|scans?|web|flickr|google"
    r"|raw|originals?|aug|augmented|crops?|cropped|resized|old|new|extra|more|misc|up|view"
)
_CLASS_NUMBER = re.compile(r"(class|label|category|c)[-_ ]?\d+|n\d{8}|\d+[-_. ]+[^\W\d_]{3}\D*")


def words(name: str) -> list[str]:
    """The words of TrainImages, train_images or train2017, without the numbers."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def is_a(name: str, *kinds: re.Pattern[str]) -> bool:
    """Whether the name says nothing else: Images, sample_images or masks2, but not gas_mask."""
    said = [word for word in words(name) if not CONTAINER.fullmatch(word)] or words(name)[:1]
    return bool(said) and any(kind.fullmatch("".join(said)) for kind in kinds)


def is_placeholder(label: str) -> bool:
    """Whether a label that training lacks stands for none: unknown, images, -1 or ?."""
    if any(map(str.isdigit, label)):
        return label == "-1"
    return is_a(label, UNLABELLED, CONTAINER) or bool(_UNKNOWN.fullmatch("".join(words(label))))


def split_named(name: str) -> str:
    """The split that a name such as Train, valid or test_set stands for, or ""."""
    match = _SPLIT_NAME.fullmatch(bare(name))
    return SPLIT_WORDS[match[1]] if match else ""


def split_in(path: str) -> str:
    """The split that the last telling word of a path names: data/test-00000-of-00001.parquet."""
    said = words(re.sub(r"(?i)train[-_ ]?val(id)?\b|train[-_ ]?val(?=[\d_])", "train", path))
    return next(filter(None, map(split_named, reversed(said))), "")


def around_split(name: str) -> tuple[str, str]:
    """The split in a name and the rest of it: ("train", "bugs") for bugs_train2 or bugstrain."""
    if split := split_in(name):
        rest = (word for word in words(name) if not split_named(word))
        return split, "".join(word for word in rest if not re.fullmatch(_FILLER, word))
    joined = "".join(words(name))
    if glued := re.search(f"^(?:{_SPLIT})|(?:{_SPLIT})$", joined):
        return SPLIT_WORDS[glued[0]], joined.replace(glued[0], "", 1)
    return "", joined


def are_batches(names: Collection[str]) -> bool:
    """Whether the names tell whose images these are, or when taken: patient_7, siteA, 2024-05."""
    return _mostly([
        any(map(_BATCH.fullmatch, words(name))) or bool(re.match(r"(19|20)\d\d(\D|\d{4}|$)", name))
        for name in names
    ])  # fmt: skip


def are_views(names: Collection[str]) -> bool:
    """Whether the names tell how a thing was pictured: front, night, augmented."""
    return _mostly([
        bool(said) and all(_VIEW.fullmatch(word) or CONTAINER.fullmatch(word) for word in said)
        for said in map(words, names)
    ])  # fmt: skip


def are_serial(names: Collection[str]) -> bool:
    """Whether the names are numbered as P17 or 00412 are, and unlike class_3 or 001.Albatross."""
    return _mostly([
        any(map(str.isdigit, name)) and not _CLASS_NUMBER.fullmatch(name.casefold())
        for name in names
    ])  # fmt: skip


def count_up(names: Collection[str]) -> bool:
    """Whether the names are 0, 1, 2 or 1, 2, 3 and so on, as numbered classes are."""
    numbers = {int(name) for name in names if name.isdecimal()}
    return len(numbers) == len(names) and max(numbers, default=0) <= len(names)


def _mostly(answers: list[bool]) -> bool:
    return sum(answers) >= 0.8 * len(answers) > 0

"""A source that can be read in several ways is not guessed at: the user is shown each way."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from ace_ray.errors import InputError
from ace_ray.images.catalogue import Reading, Sample
from ace_ray.wording import some

_MOST_SHOWN = 40
_FEWEST_IMAGES = 3  # One each for training, validation and test.

Reader = Callable[[Reading], list[Sample]]


class ReadingChoice(NamedTuple):
    """Values for `data.layout` and `data.label`, and what they give, if that is known already."""

    layout: str | None = None
    label: str | None = None
    outcome: str = ""

    def __str__(self) -> str:
        given = {"layout": self.layout, "label": self.label}.items()
        settings = " ".join(f"data.{key}={shlex.quote(value)}" for key, value in given if value)
        return f"{settings} gives {self.outcome}"


class Undecided(InputError):
    """The source does not show which reading is meant."""

    def __init__(self, problem: str, choices: Iterable[ReadingChoice | str] = ()) -> None:
        super().__init__(problem)
        self.choices = [ReadingChoice(layout=c) if isinstance(c, str) else c for c in choices]


def deciding(read: Reader, reading: Reading) -> list[Sample]:
    """What `read` gives, or else an error that lists the choices that work."""
    try:
        return read(reading)
    except Undecided as doubt:
        lines = "".join(f"\n  {choice}" for choice in working(doubt.choices, read, reading))
        advice = f" Choose with a setting (or with --layout or --label):{lines}" if lines else ""
        raise InputError(f"{doubt}{advice}") from None


def working(
    choices: Sequence[ReadingChoice], read: Reader, reading: Reading
) -> list[ReadingChoice]:
    """The choices that give two classes or more. Each is tried, so none is refused later."""
    found: dict[object, ReadingChoice] = {}
    for result, choice in islice(_tried(choices, read, reading), _MOST_SHOWN):
        found.setdefault(result, choice)
    return list(found.values())


def outcome(labels: Iterable[str]) -> str:
    sizes = Counter(filter(None, labels))
    small = sum(size < _FEWEST_IMAGES for size in sizes.values())
    return f"{len(sizes):,} classes ({some(sorted(sizes), 4)}) in {sizes.total():,} images" + (
        f", but {small:,} of the classes are too small to split" if small else ""
    )


def _tried(
    choices: Sequence[ReadingChoice], read: Reader, reading: Reading
) -> Iterator[tuple[object, ReadingChoice]]:
    """Each choice that works, after a value that is equal for choices that come to the same."""
    for choice in choices:
        if choice.outcome:
            yield choice, choice
            continue
        layout, label = choice.layout or reading.layout, choice.label or reading.label
        try:
            samples = read(replace(reading, layout=layout, label=label, notes=[]))
        except Undecided as further:
            joined = (c._replace(layout=choice.layout) for c in further.choices if c.outcome)
            yield from ((both, both) for both in joined)
        except InputError:
            continue
        else:
            labels = [sample.label for sample in samples]
            if 1 < len(set(labels)) < len(labels):
                result = hash(frozenset((s.file.holder, s.file.offset, s.label) for s in samples))
                yield result, choice._replace(outcome=outcome(labels))

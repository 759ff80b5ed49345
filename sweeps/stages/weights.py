"""Starting weights, copied into the store since workers may reach nothing else."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
from pydantic import BaseModel

import models
from ace_ray.images import Seen
from ace_ray.recipe import added
from ace_ray.shipping.card import CARD_NAME, Card
from models import origins
from sweeps.stages.base import Place, Stage
from sweeps.stages.context import Context
from sweeps.stages.locate import advising
from sweeps.store.keys import unkeyed
from sweeps.store.store import Attempt, Store

MODEL_FILE = "model.safetensors"
NET_FILE = "net.json"
SEEN_FILE = "seen.txt"


class WeightsFacts(BaseModel):
    mean: tuple[float, ...]
    std: tuple[float, ...]
    classes: tuple[str, ...] = ()  # of a model that ace-ray made


@dataclass(frozen=True, kw_only=True, eq=False)
class WeightsStage(Stage[WeightsFacts]):
    KIND, RESULT, STEP, PLACE = "weights", WeightsFacts, "Fetching weights", Place.SIDE

    name: str
    source: str  # its origin, or the digest of a user's files
    classes: tuple[str, ...] = added(())  # the sweep's, when the file is a model that ace-ray made
    origin: str | None = unkeyed(default=None)
    options: dict[str, Any] = unkeyed()

    @property
    def is_at_hand(self) -> bool:
        """Whether it needs no download."""
        return not self.origin or origins.is_cached(self.origin)

    def run(self, context: Context, attempt: Attempt) -> WeightsFacts:
        import safetensors.torch

        if self.classes:
            path = Path(self.options["weights"])
            card = own_card(path, self.classes)
            assert card
            attempt.write(MODEL_FILE, _file_in(path).read_bytes())
            attempt.write(SEEN_FILE, card.seen.encode())
            return WeightsFacts.model_validate(card, from_attributes=True)
        with advising():
            fetched = models.fetch_weights(origin=self.origin, **self.options)
        assert fetched
        state = {name: value.clone().contiguous() for name, value in fetched.state.items()}
        attempt.write(MODEL_FILE, safetensors.torch.save(state))
        return WeightsFacts(mean=fetched.mean, std=fetched.std)


def seen_by(stage: WeightsStage, store: Store) -> Seen:
    """The images that the weights trained on. Empty if unknown, as for other people's weights."""
    known = stage.classes and store.find(stage)
    return Seen.from_text(store.read(stage, SEEN_FILE).decode() if known else "")


def own_card(path: Path, classes: Sequence[str]) -> Card | None:
    """The card of a model that ace-ray exported or stored. It needs no torch.

    A stored model's classes have no names. They are taken for `classes` if they are as many.
    """
    file = _file_in(path)
    metadata: dict[str, str] = {}
    with (
        suppress(OSError, safetensors.SafetensorError),
        safetensors.safe_open(file, "np") as opened,
    ):
        metadata = opened.metadata() or {}
    if CARD_NAME in metadata:
        return Card.from_json(metadata[CARD_NAME])
    if file.name == MODEL_FILE:
        with suppress(OSError, KeyError, TypeError, ValueError):  # someone else's file of that name
            stored = json.loads(file.with_name(NET_FILE).read_bytes())
            count = stored["net"]["classes"]
            return Card(
                classes=classes if count == len(classes) else [""] * count, **stored["card"]
            )
    return None


def weights_files(path: Path) -> list[Path]:
    """All that is read of a user's `weights`."""
    beside = [path.with_name(name) for name in ("config.json", NET_FILE)]
    files = sorted(path.iterdir()) if path.is_dir() else [path, *beside]
    return [file for file in files if file.is_file()]


def _file_in(path: Path) -> Path:
    return path / MODEL_FILE if path.is_dir() else path

"""A contact sheet: a row of images for each class, as a model will see them."""

import unicodedata
from collections.abc import Sequence

import pandas as pd
from PIL import Image, ImageDraw

from ace_ray.images.decoding import decode_entries

MAX_CLASSES = 100
_PER_CLASS, _SIDE, _GAP, _CAPTION = 12, 80, 4, 20


def contact_sheet(
    entries: pd.DataFrame, classes: Sequence[str], bits: int | None = None
) -> Image.Image:
    """Evenly spaced images of each of the first `MAX_CLASSES` classes."""
    shown = list(entries.groupby("label"))[:MAX_CLASSES]
    pitch = _CAPTION + _SIDE + _GAP
    sheet = Image.new("RGB", (_GAP + _PER_CLASS * (_SIDE + _GAP), pitch * len(shown)), "white")
    for row, (label, members) in enumerate(shown):
        # Pillow's own font has no accents, and would draw a box for each.
        letters = unicodedata.normalize("NFKD", classes[label])
        name = "".join(letter for letter in letters if not unicodedata.combining(letter))
        caption = f"{label}: {name} ({len(members):,})"
        ImageDraw.Draw(sheet).text((_GAP, row * pitch + 2), caption, "black", font_size=14)
        spaced = members.iloc[:: max(1, len(members) // _PER_CLASS)][:_PER_CLASS]
        for column, pixels in enumerate(decode_entries(spaced, _SIDE, bits=bits).pixels):
            corner = (_GAP + column * (_SIDE + _GAP), row * pitch + _CAPTION)
            sheet.paste(Image.fromarray(pixels), corner)
    return sheet

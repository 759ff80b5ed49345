"""Matrix routines that ranking and refitting share."""

from torch import Tensor

WIDEST = 4608
"""The widest matrix that is kept whole: 170 MB in double precision."""
NARROW = 1200
"""Up to this many inputs, a layer's algebra costs little beside running the model."""
STRIP = 256


def gram(rows: Tensor) -> Tensor:
    """rows' rows, over the last two axes, computing each pair of columns about once."""
    width = rows.shape[-1]
    products = rows.new_empty(*rows.shape[:-2], width, width)
    for start in range(0, width, STRIP):
        strip = slice(start, start + STRIP)
        part = rows[..., strip].mT @ rows[..., start:]
        products[..., start:, strip] = part.mT
        products[..., strip, start:] = part
    return products

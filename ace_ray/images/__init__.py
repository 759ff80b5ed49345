"""From what is on a user's disk to decoded pixels and splits. Needs neither torch nor Ray.

survey -> decode_entries -> check -> make_splits
"""

from ace_ray.images.catalogue import Catalogue
from ace_ray.images.checks import ImageFindings, check
from ace_ray.images.contact_sheets import contact_sheet
from ace_ray.images.decoding import Decoded, decode, decode_entries
from ace_ray.images.packing import pack
from ace_ray.images.sources import survey
from ace_ray.images.splits import DEFAULT_SHARES, Splits, make_splits

__all__ = [
    "DEFAULT_SHARES",
    "Catalogue",
    "Decoded",
    "ImageFindings",
    "Splits",
    "check",
    "contact_sheet",
    "decode",
    "decode_entries",
    "make_splits",
    "pack",
    "survey",
]

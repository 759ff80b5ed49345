"""From what is on a user's disk to decoded pixels and splits. Needs neither torch nor Ray.

survey -> decode_entries -> with_pictures -> check -> make_splits
"""

from ace_ray.images.catalogue import Catalogue
from ace_ray.images.checks import ImageFindings, check
from ace_ray.images.contact_sheets import contact_sheet
from ace_ray.images.copies import with_pictures
from ace_ray.images.decoding import Decoded, bits_of, decode, decode_entries
from ace_ray.images.draws import Pool
from ace_ray.images.folds import FOLDS, make_folds
from ace_ray.images.packing import pack
from ace_ray.images.seen import Seen
from ace_ray.images.sources import image_files, survey
from ace_ray.images.splits import DEFAULT_SHARES, Splits, make_splits, pool_of
from ace_ray.images.unseen import judged_on_unseen

__all__ = [
    "DEFAULT_SHARES",
    "FOLDS",
    "Catalogue",
    "Decoded",
    "ImageFindings",
    "Pool",
    "Seen",
    "Splits",
    "bits_of",
    "check",
    "contact_sheet",
    "decode",
    "decode_entries",
    "image_files",
    "judged_on_unseen",
    "make_folds",
    "make_splits",
    "pack",
    "pool_of",
    "survey",
    "with_pictures",
]

import io
import tarfile

import numpy as np
import pytest
import scipy.io

from ace_ray import images
from ace_ray.errors import InputError
from ace_ray.images.datasets.imagenet import SYNSETS

ALL = [*SYNSETS, "n01698640"]  # With one class that is not ours.
DEVKIT_ORDER = ALL[::-1]
VAL = {f"ILSVRC2012_val_{n + 1:08}.JPEG": ALL[n * 7 % 51] for n in range(51)}


def pixel(name):
    return b"P5 %d 1 255\n%s" % (len(name), name.encode())


def tar(files, mode="w"):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode=mode, format=tarfile.GNU_FORMAT) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return stream.getvalue()


def training(synset, size=5):
    return {name: pixel(name) for name in (f"{synset}_{n}.JPEG" for n in range(size))}


def devkit():
    meta = io.BytesIO()
    fields = [("ILSVRC2012_ID", "O"), ("WNID", "O"), ("words", "O"), ("num_children", "O")]
    rows = [(number, synset, "a name", 0) for number, synset in enumerate(DEVKIT_ORDER, start=1)]
    scipy.io.savemat(meta, {"synsets": np.array(rows, dtype=fields)[:, None]})
    truth = "".join(f"{DEVKIT_ORDER.index(synset) + 1}\n" for synset in VAL.values())
    return {
        "ILSVRC2012_devkit_t12/data/meta.mat": meta.getvalue(),
        "ILSVRC2012_devkit_t12/data/ILSVRC2012_validation_ground_truth.txt": truth.encode(),
    }


TRAIN_FOLDERS = {f"train/{s}/{name}": data for s in ALL for name, data in training(s).items()}
VAL_FOLDERS = {f"val/{synset}/{name}": pixel(name) for name, synset in VAL.items()}
VAL_FLAT = {f"val/{name}": pixel(name) for name in VAL}
CLASS_TARS = {f"{synset}.tar": tar(training(synset)) for synset in ALL}
SOLUTION = "ImageId,PredictionString\n" + "".join(f"{n[:-5]},{s} 1 2 3 4\n" for n, s in VAL.items())
FORMS = {
    "official tars": {
        "ILSVRC2012_img_train.tar": tar(CLASS_TARS),
        "ILSVRC2012_img_val.tar": tar({name: pixel(name) for name in VAL}),
        "ILSVRC2012_devkit_t12.tar.gz": tar(devkit(), "w:gz"),
    },
    "half unpacked": {f"train/{name}": t for name, t in CLASS_TARS.items()} | VAL_FLAT | devkit(),
    "Kaggle": {f"ILSVRC/Data/CLS-LOC/{p}": data for p, data in (TRAIN_FOLDERS | VAL_FLAT).items()}
    | {"LOC_val_solution.csv": SOLUTION},
}


@pytest.mark.parametrize("files", FORMS.values(), ids=FORMS)
def test_every_form_equals_the_folders(files, write, survey, indexed, cache):
    expected = survey(f"imagenet50:{write(TRAIN_FOLDERS | VAL_FOLDERS, 'folders')}")
    found = survey(f"imagenet50:{write(files)}")
    assert (found.classes, len(found.entries)) == (list(SYNSETS), 300)
    assert found.digest == expected.digest
    assert indexed(found)["pixel_digest"].equals(indexed(expected)["pixel_digest"])
    assert sum(file.stat().st_size for file in cache.rglob("*.bin")) < 20_000  # Only the devkit.


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (TRAIN_FOLDERS | VAL_FLAT, "ILSVRC2012_devkit_t12"),
        (TRAIN_FOLDERS, "no validation images"),
        (dict(list(TRAIN_FOLDERS.items())[5:]) | VAL_FOLDERS, "no training images of n01440764"),
    ],
    ids=["labels", "validation", "a class"],
)
def test_what_is_missing_is_named(files, message, write, survey):
    with pytest.raises(InputError, match=message):
        survey(f"imagenet50:{write(files)}")


def test_the_thesis_split_sizes(write, survey):
    sizes = [1300] * 49 + [1117]  # 64,817 in all, as in ILSVRC.
    files = {f"{s}.tar": tar(training(s, n)) for s, n in zip(SYNSETS, sizes, strict=True)}
    files |= {f"val/{s}/{n}.JPEG": pixel(f"{s} {n}") for s in SYNSETS for n in range(50)}
    found = survey(f"imagenet50:{write(files)}")
    index = found.entries.assign(pixel_digest=found.entries["file_digest"], error="")
    splits = images.make_splits(index, found.classes, shares=None, repeat=0, resplit=False, seed=0)
    assert len(splits.train) == 59_817
    for rows in (splits.val, splits.test, splits.calibration):
        assert np.bincount(index["label"][rows]).tolist() == [50] * 50
    assert index["name"][splits.test].str.startswith("val/").all()

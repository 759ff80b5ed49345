"""Stretching, padding and cropping compared, by a linear classifier on frozen features.

python benchmarks/fit.py FOLDER    A folder of split/class/image.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image, ImageOps
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

SIZE, BILINEAR, MEAN_COLOUR = (128, 128), Image.Resampling.BILINEAR, (124, 116, 104)
FITS = {
    "stretch": lambda image: image.resize(SIZE, BILINEAR),
    "pad": partial(ImageOps.pad, size=SIZE, method=BILINEAR, color=MEAN_COLOUR),
    "crop": partial(ImageOps.fit, size=SIZE, method=BILINEAR),
}

if __name__ == "__main__":
    model = timm.create_model("mobilenetv3_small_100.lamb_in1k", pretrained=True, num_classes=0)
    paths = sorted(Path(sys.argv[1]).glob("*/*/*"))
    labels, folds = [p.parent.name for p in paths], StratifiedKFold(5, shuffle=True, random_state=0)
    for name, fit in FITS.items():
        features = []
        for start in range(0, len(paths), 64):
            pixels = np.stack(
                [fit(Image.open(p).convert("RGB")) for p in paths[start : start + 64]]
            )
            inputs = torch.tensor((pixels / 255 - IMAGENET_DEFAULT_MEAN) / IMAGENET_DEFAULT_STD)
            with torch.no_grad():
                features.append(model.eval()(inputs.float().permute(0, 3, 1, 2)).numpy())
        classifier = LogisticRegression(C=0.03, max_iter=1000)
        scores = cross_val_score(classifier, np.vstack(features), labels, cv=folds)
        print(f"{name}: {scores.mean():.1%}")

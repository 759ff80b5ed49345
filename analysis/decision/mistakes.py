"""What the models make of each image, and which labels they doubt. It chooses no model."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from analysis.decision.candidates import Candidate


def unseen(candidate: Candidate) -> pd.DataFrame:
    """By image id: one prediction from a training that did not see the image.

    It is the exported repeat's where that is a test image, and else cross-validation's.
    """
    outcomes = [result.evaluated for result in (candidate.typical, *candidate.results)]
    sources = [("test", outcomes[0].test), ("cross-validation", candidate.held_out)]
    sources += [("validation", each.val) for each in outcomes]
    sources += [("test", each.test) for each in outcomes]
    frames = [
        pd.DataFrame(
            {
                "split": split,
                "label": found.labels.astype(np.int64),
                "prediction": found.top[:, 0].astype(np.int64),
                "confidence": np.nan if found.confidence is None else found.confidence,
                "own": np.nan if found.own is None else found.own,
            },
            index=found.rows.astype(np.int64),
        )
        for split, found in sources
        if found
    ]
    table = pd.concat(frames)
    return table[~table.index.duplicated()].sort_index()


def worst_mistakes(table: pd.DataFrame) -> pd.DataFrame:
    """The wrong predictions of `unseen`, the most confident first."""
    wrong = table[(table["label"] != table["prediction"]) & table["confidence"].notna()]
    return wrong.sort_values(["confidence", "own"], ascending=[False, True], kind="stable")


def suspects(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """The images that most models put in one other class, the least likely label first.

    `own` is the mean probability of the label, which ranks wrong labels well (Northcutt, Jiang and
    Chuang, 2021). `prediction` is the class that most name, and `agree` the share that do.
    """
    every = pd.concat(tables).rename_axis("id")
    images = every.groupby("id").agg(
        label=("label", "first"), own=("own", "mean"), models=("label", "size")
    )
    votes = every.groupby(["id", "prediction"]).agg(
        votes=("label", "size"), confidence=("confidence", "mean")
    )
    leading = votes.sort_values(["votes", "confidence"]).reset_index("prediction")
    found = images.join(leading[~leading.index.duplicated(keep="last")])
    found["agree"] = found.pop("votes") / found.pop("models")
    doubted = (found["prediction"] != found["label"]) & (found["agree"] >= 0.5)
    return found[doubted & found["own"].notna()].sort_values("own", kind="stable")


def class_scores(table: pd.DataFrame, classes: int) -> pd.DataFrame:
    """By class: its images, and precision and recall, which are NaN where there is no case."""
    right = table["label"][table["label"] == table["prediction"]]
    found, images, named = (
        pd.Series(np.bincount(column, minlength=classes))
        for column in (right, table["label"], table["prediction"])
    )
    return pd.DataFrame({"images": images, "precision": found / named, "recall": found / images})

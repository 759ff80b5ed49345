"""Each scaled-down sweep at its smallest. One home, so that they share what they have in common."""

import pytest

pytestmark = pytest.mark.slow
SMALLEST = [
    "data.source=digits",
    "data.size=32",
    "data.per_class=12",
    "repeats=1",
    "train.epochs=1",
]
# Random weights stand in for ImageNet's, which tests do not download.
THESIS = ["data.resize=36", "models=vgg_mini", "prune.ratios=[0.5, 0.95]"]


@pytest.fixture(scope="module")
def project(new_project):
    return new_project()


@pytest.mark.parametrize(
    ("name", "edits", "rows"),
    [
        ("ace-thesis-small", THESIS, 1 + 3 * 2 * 2),
        ("ace-threshold-small", THESIS, 1 + 5 * 2),
        ("fibernet-cifar10-small", [], 10),
        ("fibernet-sisal-small", ["models=[fibernet, squeezenet1_0]"], 2),
        ("fibernet-t-small", [], 9),
        ("both-papers-small", ["models=[fibernet, shufflenet_v2_x1_0]"], 2 * 3),
    ],
)
def test_it_runs(project, name, edits, rows):
    project.run("run", name, *SMALLEST, *edits)
    results = project.results(name)
    assert len(results) == rows
    assert results[["top1", "params", "latency_ms"]].notna().all(axis=None)
    unpruned = results[results.criterion == "unpruned"].groupby("model").params.max()
    removed = results[~results.criterion.isin(["unpruned", "magnitude-masked"])]
    assert all(row.params < unpruned[row.model] for row in removed.itertuples())

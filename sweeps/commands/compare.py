"""`ace-ray compare`: the rank tests on any table of scores."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def compare(
    scores: Annotated[
        Path, Argument(help="A CSV: the first column names the block, each other is a method.")
    ],
    as_json: Annotated[bool, Option("--json", help="Print every figure as JSON.")] = False,
    lower_is_better: Annotated[
        bool, Option("--lower-is-better", help="For errors, times or ranks.")
    ] = False,
    alpha: Annotated[float, Option(help="The significance level.")] = 0.05,
    diagram: Annotated[
        Path | None, Option(help="Draw the critical-difference diagram: .pdf, .svg or .png.")
    ] = None,
    drop_incomplete: Annotated[
        bool, Option("--drop-incomplete", help="Leave out the blocks that lack a score.")
    ] = False,
) -> None:
    """Friedman and Nemenyi tests on any blocks x methods table."""
    from ace_ray import delimited
    from analysis.inputs.scores import read_scores

    table = read_scores(delimited.read(scores), drop_incomplete=drop_incomplete)

    from rich.console import Console

    from analysis.comparison import ScoreComparison

    comparison = ScoreComparison(table, lower_is_better=lower_is_better, alpha=alpha)
    if diagram:
        comparison.draw(diagram)
    if as_json:
        print(json.dumps(comparison.as_dict(), indent=2))
    else:
        Console().print(comparison)

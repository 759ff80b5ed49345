"""The tables that compare candidates with each other."""

import itertools
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from analysis import stats
from analysis.decision.findings import ALPHA, MAX_SHOWN, Comparison, Findings
from analysis.formats import p_value, points
from analysis.report.tables import Table, bounds, from_cells


def rank_tests(f: Findings) -> Table:
    cells, records = [], []
    for comparison in f.comparisons:
        for measure, ranking in comparison.rankings.items():
            tests = {k: v for k, v in vars(ranking).items() if isinstance(v, stats.Test)}
            for name, test in tests.items():
                record = {"among": comparison.name, "measure": measure, "test": name, **vars(test)}
                records.append(record | {"critical_difference": ranking.critical_difference})
                cells.append(
                    {
                        "Among": comparison.name,
                        "Measure": measure,
                        "Test": name.replace("n_d", "n-D").replace("_", ", ").title(),
                        "Statistic": f"{test.statistic:.2f}",
                        "p": p_value(test.p),
                        "Critical difference": f"{ranking.critical_difference:.2f}",
                    }
                )
    return from_cells("rank-tests", cells, records)


def shown_members(f: Findings, comparison: Comparison) -> list[int]:
    """Positions within the comparison, most accurate on the held-out images first."""
    position = {member: place for place, member in enumerate(comparison.members)}
    kept = set([i for i in f.featured if i in position][:MAX_SHOWN])
    return [position[i] for i in f.order if i in kept]


def verdicts(f: Findings, comparison: Comparison) -> Table:
    """The page has the matrix; the CSV has a row for every pair."""
    d, members = f.differences, comparison.members
    interval, differs = d.interval(), d.holm_p < ALPHA
    records = (
        {"a": f.candidates[a].code, "b": f.candidates[b].code, "difference": d.mean[a, b]}
        | bounds("difference", interval, (a, b))
        | {"test": d.test, "p": d.p[a, b], "holm_p": d.holm_p[a, b], "differs": differs[a, b]}
        for a, b in itertools.combinations(members, 2)
    )
    shown = [members[place] for place in shown_members(f, comparison)]
    block = np.ix_(shown, shown)
    text = [[points(gap) for gap in row] for row in d.mean[block]]
    names, signs = [f.candidates[i].label for i in shown], np.sign(d.mean) * differs
    return _matrix(f"verdicts-{comparison.slug}", names, text, signs[block], records)


def nemenyi(f: Findings, comparison: Comparison, measure: str) -> Table:
    """Nothing is marked: a pair has one verdict, and it is not this test's."""
    members = [f.candidates[i] for i in comparison.members]
    ranks, p = comparison.rankings[measure].mean_ranks, stats.nemenyi(comparison.scores[measure])
    records = (
        {"a": members[a].code, "b": members[b].code}
        | {"rank_a": ranks[a], "rank_b": ranks[b], "p": p[a, b]}
        for a, b in itertools.combinations(range(len(members)), 2)
    )
    order = sorted(shown_members(f, comparison), key=lambda member: ranks[member])
    shown = p[np.ix_(order, order)]
    text = [[p_value(value) for value in row] for row in shown]
    names, name = [members[i].label for i in order], f"nemenyi-{measure}-{comparison.slug}"
    return _matrix(name, names, text, np.zeros_like(shown), records)


def _matrix(
    name: str, names: list[str], text: list[list[str]], signs: NDArray, records: Iterable[dict]
) -> Table:
    """`signs` is 1 where the row is shown to be better, -1 where worse, and otherwise 0."""
    rows, styles = [], {}
    for row, label in enumerate(names):
        cells = [cell + "*" * bool(sign) for cell, sign in zip(text[row], signs[row], strict=True)]
        cells[row] = ""
        rows.append([f"{row + 1}. {label}", *cells])
        for column in np.flatnonzero(signs[row]).tolist():
            styles[row, column + 1] = "better" if signs[row, column] > 0 else "worse"
    header = ["", *(str(number + 1) for number in range(len(names)))]
    return Table(name=name, header=header, rows=rows, records=records, styles=styles)

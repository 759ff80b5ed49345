"""The rank tests on a table of scores, for the terminal, as JSON and as a diagram."""

import math
from pathlib import Path

import numpy as np
from rich import box
from rich.console import Console, ConsoleOptions, RenderResult
from rich.table import Table

from analysis import stats
from analysis.errors import AnalysisError
from analysis.formats import p_value, plural
from analysis.inputs.scores import Scores
from analysis.report.sentences import rank_test
from analysis.report.summary import plain

MAX_LISTED = 30
DIAGRAMS = (".pdf", ".svg", ".png")


class ScoreComparison:
    def __init__(self, scores: Scores, *, lower_is_better: bool, alpha: float) -> None:
        self.scores, self.lower_is_better = scores, lower_is_better
        self.ranking = stats.rank(scores.values, lower_is_better=lower_is_better, alpha=alpha)
        self.nemenyi = stats.nemenyi(scores.values)

    def as_dict(self) -> dict[str, object]:
        """For JSON. A test that does not fit the table, and an infinite F, are null."""
        ranking, methods = self.ranking, self.scores.methods
        names = ("friedman", "iman_davenport", "friedman_uncorrected", "iman_davenport_uncorrected")
        return {
            "blocks": ranking.blocks,
            "alpha": ranking.alpha,
            "lower_is_better": self.lower_is_better,
            "test": "friedman" if ranking.friedman else "wilcoxon" if ranking.wilcoxon else None,
            "mean_ranks": dict(zip(methods, ranking.mean_ranks.tolist(), strict=True)),
            **{name: _test(getattr(ranking, name)) for name in (*names, "wilcoxon")},
            "critical_difference": ranking.critical_difference,
            "blocks_needed": ranking.blocks_needed,
            "nemenyi": {
                method: dict(zip(methods, row, strict=True))
                for method, row in zip(methods, self.nemenyi.tolist(), strict=True)
            },
            "notes": self.scores.notes,
        }

    def draw(self, path: Path) -> None:
        from analysis.report.figures import ranks, style

        if path.suffix.lower() not in DIAGRAMS:
            raise AnalysisError(f"A diagram's name ends in {', '.join(DIAGRAMS)}, unlike {path}.")
        try:
            with style.house_style():
                style.save(ranks.critical_difference(self.scores.methods, self.ranking), path)
        except OSError as error:
            raise AnalysisError(f"Cannot write {path}: {error.strerror}.") from error

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        ranking, methods = self.ranking, self.scores.methods
        best = "lowest" if self.lower_is_better else "highest"
        yield plain(
            f"{plural(len(methods), 'method')} on {plural(ranking.blocks, 'block')}; "
            f"rank 1 is the {best} score."
        )
        yield self._ranks()
        if ranking.friedman:
            yield self._tests()
            yield from self._pairs()
        else:
            yield plain(rank_test(ranking, "block"))
        yield from (plain(note, "yellow") for note in self.scores.notes)

    def _ranks(self) -> Table:
        ranking = self.ranking
        groups = ranking.groups() if ranking.friedman else []
        joined = 0 < len(groups) <= 16
        table = _table("Method", "Mean rank", "Mean score", *["Not separated"] * joined)
        for i in np.argsort(ranking.mean_ranks, kind="stable"):
            bars = " ".join("\N{BOX DRAWINGS HEAVY VERTICAL}" if i in g else " " for g in groups)
            figures = [f"{ranking.mean_ranks[i]:.3f}", f"{self.scores.values[:, i].mean():.4g}"]
            table.add_row(plain(self.scores.methods[i]), *figures, *[bars] * joined)
        if joined:
            table.columns[-1].justify = "left"
        return table

    def _tests(self) -> Table:
        table = _table("Test", "Tie-corrected", "p", "Uncorrected", "p")
        for title, name in (("Friedman χ²", "friedman"), ("Iman-Davenport F", "iman_davenport")):
            tests = [getattr(self.ranking, name + suffix) for suffix in ("", "_uncorrected")]
            table.add_row(title, *(x for t in tests for x in (f"{t.statistic:.4f}", p_value(t.p))))
        return table

    def _pairs(self) -> RenderResult:
        ranking, methods, ranks = self.ranking, self.scores.methods, self.ranking.mean_ranks
        yield plain(
            f"Nemenyi critical difference at {ranking.alpha:g}: "
            f"{ranking.critical_difference:.2f} ranks."
        )
        ahead = (self.nemenyi < ranking.alpha) & (ranks[:, None] < ranks[None, :])
        pairs = sorted((self.nemenyi[a, b], a, b) for a, b in np.argwhere(ahead))
        for p, a, b in pairs[:MAX_LISTED]:
            yield plain(f"  {methods[a]} ranks ahead of {methods[b]}, p {p_value(p)}")
        if len(pairs) > MAX_LISTED:
            yield plain(f"  and {plural(len(pairs) - MAX_LISTED, 'more pair')}; --json has all.")
        if ranking.blocks < ranking.blocks_needed:
            yield plain(f"No pair can differ with fewer than {ranking.blocks_needed} blocks.")
        elif not pairs:
            yield plain("No pair is separated, which does not show that any two are equal.")
        elif ranking.iman_davenport and ranking.iman_davenport.p >= ranking.alpha:
            yield plain("The overall test finds no difference, so these pairs are not established.")


def _table(first: str, *others: str) -> Table:
    table = Table(first, box=box.SIMPLE_HEAD, pad_edge=False)
    table.columns[0].overflow = "fold"
    for title in others:
        table.add_column(title, justify="right")
    return table


def _test(test: stats.Test | None) -> dict[str, float | None]:
    if test is None:
        return {"statistic": None, "p": None}
    return {"statistic": test.statistic if math.isfinite(test.statistic) else None, "p": test.p}

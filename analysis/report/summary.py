"""What the terminal shows. It is plain text, so showing it again needs no statistics."""

import re
from dataclasses import dataclass, field

from rich import box
from rich.console import Console, ConsoleOptions, RenderResult
from rich.segment import ControlType, Segment
from rich.style import Style
from rich.table import Table
from rich.text import Text

RECOMMENDED = "\N{BLACK STAR}"
ESSENTIAL = 7  # the columns that are kept at any width


@dataclass(frozen=True, kw_only=True)
class Summary:
    headline: str
    details: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    command: str = ""  # exports the recommended model
    run_id: str = ""  # MLflow's id for it
    alternative: str = ""  # exports the one for which the evidence is too thin
    header: list[str] = field(default_factory=list)  # in order of importance
    rows: list[list[str]] = field(default_factory=list)
    legend: str = ""
    tests: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # failed, diverged and missing runs
    report: str = ""  # the path of report.html

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        if self.rows:
            yield self._table(options.max_width)
        blocks = [
            [(self.legend, "dim")],
            [(line, "") for line in self.tests],
            [(line, "red") for line in self.problems] + [(s, "yellow") for s in self.cautions],
            [(self.headline, "bold"), (" ".join(self.details), "")]
            + [(line, "yellow") for line in self.doubts],
        ]
        for block in blocks:
            if lines := [plain(line, style) for line, style in block if line]:
                yield from (*lines, Text())
        links = {
            "Export": self.command,
            "Or the unproven one": self.alternative,
            "Report": self.report,
        }
        for name, value in links.items():
            if value:
                yield from (Segment(f"{name}: "), _uncut(value), Segment.line())

    def _table(self, width: int) -> Table:
        widths = [max(map(len, column)) + 2 for column in zip(self.header, *self.rows, strict=True)]
        count = len(widths)
        while count > ESSENTIAL and sum(widths[:count]) - 2 > width:
            count -= 1
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
        for index, title in enumerate(self.header[:count]):
            table.add_column(
                title, justify="left" if index < 2 else "right", no_wrap=index != 1, overflow="fold"
            )
        for row in self.rows:
            table.add_row(*map(plain, row[:count]), style="bold" if row[0] == RECOMMENDED else "")
        return table


def _uncut(text: str) -> Segment:
    """One line that can be copied. Rich wraps or crops all else, but gives controls no width."""
    return Segment(plain(text).plain, Style(bold=True), control=[(ControlType.SHOW_CURSOR,)])


def plain(text: str, style: str = "") -> Text:
    """Users' text, which is neither Rich's markup nor the terminal's control codes."""
    return Text(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text), style=style)

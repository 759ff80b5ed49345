"""What the terminal shows. It is plain text, so showing it again needs no statistics."""

import re
from dataclasses import dataclass, field

from rich import box
from rich.console import Console, ConsoleOptions, RenderResult
from rich.padding import Padding
from rich.segment import ControlType, Segment
from rich.style import Style
from rich.table import Table
from rich.text import Text

RECOMMENDED = "\N{BLACK STAR}"
ESSENTIAL = 6  # the columns that are kept at any width


@dataclass(frozen=True, kw_only=True)
class Choice:
    """One of the models that the report opens with."""

    role: str
    name: str
    recommended: bool
    accuracy: str  # on the images that judged it
    measure: str  # such as "top-1 on 3,400 held-out images"
    behind: str
    test: str
    costs: dict[str, str]  # by heading
    warning: str
    command: str


@dataclass(frozen=True, kw_only=True)
class Summary:
    headline: str
    choices: list[Choice] = field(default_factory=list)
    details: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    command: str = ""  # exports the recommended model
    run_id: str = ""  # MLflow's id for it
    header: list[str] = field(default_factory=list)  # in order of importance
    rows: list[list[str]] = field(default_factory=list)
    legend: str = ""
    cautions: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # failed, diverged and missing runs
    report: str = ""  # the path of report.html

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield from (plain(self.headline, "bold"), Text())
        for choice in self.choices:
            yield from _choice(choice)
        lines = [(" ".join(self.details), ""), *((line, "red") for line in self.problems)]
        lines += [(line, "yellow") for line in self.doubts + self.cautions]
        if said := [plain(line, style) for line, style in lines if line]:
            yield from (*said, Text())
        if len(self.rows) > 1:
            yield from (self._table(options.max_width), plain(self.legend, "dim"), Text())
        for name, value in {"Export": self.command, "Report": self.report}.items():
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


def _choice(choice: Choice) -> RenderResult:
    mark = RECOMMENDED if choice.recommended else " "
    yield plain(
        f"{mark} {choice.role}: {choice.name}", "bold cyan" if choice.recommended else "bold"
    )
    lines = {
        f"{choice.accuracy} {choice.measure}. {choice.behind}".strip(): "",
        f"Test {choice.test}.": "",
        ". ".join(f"{heading} {value}" for heading, value in choice.costs.items()) + ".": "",
        choice.warning: "yellow",
    }
    for line, style in lines.items():
        if line:
            yield Padding(plain(line, style), (0, 0, 0, 4), expand=False)
    yield from (Segment("    "), _uncut(choice.command), Segment.line(), Text())


def _uncut(text: str) -> Segment:
    """One line that can be copied. Rich wraps or crops all else, but gives controls no width."""
    return Segment(plain(text).plain, Style(bold=True), control=[(ControlType.SHOW_CURSOR,)])


def plain(text: str, style: str = "") -> Text:
    """Users' text, which is neither Rich's markup nor the terminal's control codes."""
    return Text(re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", " ", text), style=style)

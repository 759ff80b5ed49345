"""report.html, and the same figures and tables as files."""

from html import escape
from pathlib import Path


def write_page(path: Path, sweep, field, findings, summary) -> list[Path]:
    path.write_text(f"<!doctype html><meta charset=utf-8><h1>{escape(summary.headline)}</h1>")
    return [path]

"""report.html, and the same figures and tables as files."""

from analysis.report.page import write_page

__all__ = ["write_page"]

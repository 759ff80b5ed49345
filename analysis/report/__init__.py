"""The report: its page, tables, figures and sentences, and the summary in the terminal."""

"""The `ace-ray` command."""

import os
import signal
import sys

import typer

from sweeps.commands import (
    compare,
    data,
    evaluate,
    export,
    plan,
    predict,
    ready,
    report,
    run,
    store,
    submit,
    ui,
)
from sweeps.errors import is_ours

app = typer.Typer(
    help="Find the smallest, fastest CNN that is as accurate as the best, with the evidence.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    run.run,
    plan.plan,
    ready.sweeps,
    data.data,
    report.report,
    ui.ui,
    export.export,
    predict.predict,
    evaluate.evaluate,
    compare.compare,
    submit.submit,
    submit.attach,
    submit.cancel,
    submit.fetch,
    store.store,
    ready.schema,
):
    app.command()(command)
app.command(hidden=True)(submit.drive)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _open_closed_streams()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app()
    except (ValueError, OSError) as error:
        # Any other ValueError is a fault of ours, and keeps its traceback.
        if not (is_ours(error) or isinstance(error, OSError)):
            raise
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    finally:
        try:
            sys.stdout.flush()
        except BrokenPipeError:  # the reader has left, as `head` does
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def _open_closed_streams() -> None:
    """Or the next file that is opened would take a stream's number, and get its output."""
    while (number := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(number, True)
    os.close(number)
    sys.stdout = sys.stdout or os.fdopen(1, "w", closefd=False)
    sys.stderr = sys.stderr or os.fdopen(2, "w", closefd=False)

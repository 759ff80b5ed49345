"""The `ace-ray` command."""

import signal
import sys

import typer

from sweeps.commands import (
    compare,
    data,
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
    try:
        app()
    except (ValueError, OSError) as error:
        # Any other ValueError is a fault of ours, and keeps its traceback.
        ours = type(error).__module__.partition(".")[0] in (
            "ace_ray",
            "analysis",
            "models",
            "sweeps",
        )
        if not (ours or isinstance(error, OSError)):
            raise
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)

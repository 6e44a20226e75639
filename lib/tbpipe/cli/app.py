"""The commands of `tbpipe`. Each imports what it needs when it runs, so that `--help` is fast."""

import sys
from typing import Annotated

import typer

from tbpipe.cli.check import check
from tbpipe.cli.evaluate import evaluate
from tbpipe.cli.fetch import fetch
from tbpipe.cli.folds import folds
from tbpipe.cli.init import MultiValueCommand, init
from tbpipe.cli.measure import measure
from tbpipe.cli.plan import plan
from tbpipe.cli.predict import predict
from tbpipe.cli.terminal import escape_control_characters
from tbpipe.errors import InputError

app = typer.Typer(
    help="Tuberculosis severity scores and CT reports from chest CT. For research, not diagnosis.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command(cls=MultiValueCommand)(init)
app.command()(check)
app.command()(folds)
app.command()(plan)
app.command()(fetch)
app.command()(measure)
app.command()(predict)
app.command()(evaluate)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"tbpipe {version('tbpipe')}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Declare the options that precede a command."""


def main() -> None:
    try:
        app()
    except InputError as error:
        sys.exit(escape_control_characters(f"Error: {error}"))

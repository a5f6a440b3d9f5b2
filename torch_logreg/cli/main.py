"""The entry point: the commands, and what a failure looks like."""

import signal
import sys

import typer

from torch_logreg import __version__
from torch_logreg.cli import evaluate, gradcheck, predict, train
from torch_logreg.cli.output import BAD_INPUT, tell
from torch_logreg.core.errors import InputError, RankError

app = typer.Typer(
    help="Logistic regression, from the file you have to predictions.",
    epilog="Try: torch-logreg train --dataset breast-cancer",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in train.train, predict.predict, evaluate.evaluate, gradcheck.gradcheck:
    app.command(no_args_is_help=True)(command)


@app.callback(invoke_without_command=True)
def _options(version: bool = typer.Option(False, "--version", help="Show the version.")) -> None:
    if version:
        print(__version__)
        raise typer.Exit


def main() -> None:
    # Being terminated then cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="torch-logreg")
    except (InputError, RankError) as error:
        tell(f"Error: {error}")
    except OSError as error:
        tell(
            f"Error: {error.strerror or error}" + (f": {error.filename}" if error.filename else "")
        )
    except MemoryError:
        tell("Error: out of memory. Use --stream, or fewer columns.")
    sys.exit(BAD_INPUT)

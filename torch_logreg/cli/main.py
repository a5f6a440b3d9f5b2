"""The entry point: the commands, and what a failure looks like."""

import atexit
import gc
import signal
import sys
import warnings

import typer

from torch_logreg import __version__
from torch_logreg.cli import compare, evaluate, export, gradcheck, predict, table, train
from torch_logreg.cli.options import command_of
from torch_logreg.cli.output import BAD_INPUT, tell, whole_writes
from torch_logreg.core.errors import InputError, RankError, ShiftWarning
from torch_logreg.core.process import is_distributed

_OBJECTS_BETWEEN_COLLECTIONS = 200_000

app = typer.Typer(
    help="Logistic regression, from the file you have to predictions.",
    epilog="Try: torch-logreg train --dataset breast-cancer",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    command_of(train.TrainOptions, train.train),
    predict.predict,
    evaluate.evaluate,
    compare.compare,
    table.table,
    export.export,
    command_of(gradcheck.CheckOptions, gradcheck.gradcheck),
):
    app.command(no_args_is_help=True)(command)


@app.callback(invoke_without_command=True)
def _options(version: bool = typer.Option(False, "--version", help="Show the version.")) -> None:
    if version:
        print(__version__)
        raise typer.Exit


def main() -> None:
    # Imports make most of a run's objects, and they last. Looking through them for garbage, as
    # they are made and again on the way out, would take a fifth of a small run.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(_skip_the_last_collection)
    # Being terminated then cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, _lose_rank if is_distributed() else signal.default_int_handler)
    try:
        with whole_writes(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: tell(str(message))
            app(prog_name="torch-logreg")
    except (InputError, RankError, ShiftWarning) as error:
        tell(f"Error: {error}")
    except OSError as error:
        tell(
            f"Error: {error.strerror or error}" + (f": {error.filename}" if error.filename else "")
        )
    except MemoryError:
        tell("Error: out of memory. Use --stream, or fewer columns.")
    sys.exit(BAD_INPUT)


def _skip_the_last_collection() -> None:
    if "triton" not in sys.modules:  # which would print a list of its objects, as leaks
        gc.freeze()


def _lose_rank(*_: object) -> None:
    raise RankError("The launcher ended this rank, as torchrun does when another rank has ended.")

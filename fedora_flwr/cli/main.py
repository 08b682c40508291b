"""The command line. Exit status: 0 done, 1 the run failed, 2 bad input."""

import signal
import sys
from collections.abc import Iterable
from typing import Annotated, Any

import click
import typer

from fedora_flwr.cli.compare import compare
from fedora_flwr.cli.deploy import deploy
from fedora_flwr.cli.evaluate import evaluate
from fedora_flwr.cli.inspect import inspect
from fedora_flwr.cli.options import SETTINGS_HELP
from fedora_flwr.cli.plan import plan
from fedora_flwr.cli.report import report
from fedora_flwr.cli.reproduce import reproduce
from fedora_flwr.cli.serve import serve
from fedora_flwr.cli.train import train
from fedora_flwr.errors import RunFailed


class PlainHelpFormatter(click.HelpFormatter):
    """Removes the backslash with which Typer escapes "[required]" for Rich, even without Rich."""

    def write_dl(self, rows: Iterable[tuple[str, str]], *args: Any, **kwargs: Any) -> None:
        super().write_dl([(term, text.replace("\\[", "[")) for term, text in rows], *args, **kwargs)


click.Context.formatter_class = PlainHelpFormatter
app = typer.Typer(
    help="Federated reinforcement learning for task-graph offloading, on Flower.",
    epilog=SETTINGS_HELP,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (train, evaluate, plan, serve, inspect, compare, report, reproduce):
    app.command(epilog=SETTINGS_HELP if command in (train, compare) else None)(command)
app.add_typer(deploy, name="deploy")


def print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"fedora-flwr {version('fedora-flwr')}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main() -> None:
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    try:
        app()
    except (ValueError, RunFailed, OSError) as error:
        from envs.common.errors import InputError  # pydantic is too slow to import for --help

        if not isinstance(error, InputError | RunFailed | OSError):
            raise
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)

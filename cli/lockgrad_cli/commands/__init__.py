"""The `trainer` command. The subcommand NAME is the function `NAME_command`, as a rule in NAME.py."""

from lockgrad_cli.commands.startup import collector_paused, exiting_on_interrupt

with exiting_on_interrupt(), collector_paused():
    import importlib
    import io
    import sys
    from typing import Any

    import click

    from lockgrad import __version__
    from lockgrad_cli import system
    from lockgrad_cli.commands.failures import reported_failures

# The summaries are here so that `trainer --help` imports none of the commands.
COMMANDS = {
    "init": "Write a commented config that runs as it is.",
    "check": "Validate a job and print its network; train nothing.",
    "plan": "Print how a job is split over devices; start none.",
    "run": "Train the job that a config file describes.",
    "resume": "Go on with a run from its last checkpoint.",
    "compare": "Prove that two modes train alike, or find where they differ.",
    "sweep": "Try schedulers, optimizers or a grid of values; rank the runs.",
    "cv": "Cross-validate a job: its scores on each of several folds.",
    "predict": "Write a run's prediction for each row of new data.",
    "eval": "Measure a run's model on data that holds the target.",
    "explain": "Say which columns a run's model relies on.",
    "recommend": "Rank the items that a user has not had yet.",
    "sample": "Make rows, pictures or text with a run's model.",
    "export": "Write a run's model as ONNX.",
    "runs": "List the runs in a folder.",
    "show": "Plot a run in the terminal.",
    "report": "Write an HTML page on a model, or on several runs.",
    "schema": "Print the JSON Schema of a config.",
}
_SHARED_MODULES = {"resume": "run", "show": "runs"}

EXAMPLES = """\b
Examples:
  trainer init && trainer run config.yaml
  trainer run config.yaml --set optimizer.lr=3e-4 --set train.epochs=20
  trainer resume runs/first --set train.epochs=40
  trainer run --help
"""


class LazyGroup(click.Group):
    """Imports only the command that runs, and turns its failures into messages and exit codes."""

    def __init__(self, **attributes: Any) -> None:
        # click lists these stand-ins, and suggests one for a misspelt name.
        super().__init__(commands=[click.Command(name) for name in COMMANDS], **attributes)

    def main(self, *arguments: Any, **options: Any) -> Any:
        system.prepare_console()
        if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors in ("strict", "surrogateescape"):
            sys.stdout.reconfigure(errors="backslashreplace")  # for the help, and what a user's model prints
        # On Windows, click would expand `*`, `~` and variables in every argument, even in a quoted prompt.
        options["windows_expand_args"] = False
        return super().main(*arguments, **options)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        with exiting_on_interrupt(), collector_paused():
            module = importlib.import_module(f"{__name__}.{_SHARED_MODULES.get(cmd_name, cmd_name)}")
        command: click.Command = getattr(module, f"{cmd_name}_command")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        with reported_failures():
            return super().invoke(ctx)


@click.group(
    "trainer", cls=LazyGroup, epilog=EXAMPLES, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(__version__, message="lockgrad %(version)s")
def main() -> None:
    """Train neural networks from a config file: the same run op by op, traced or compiled."""

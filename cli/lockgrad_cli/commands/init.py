"""`trainer init`: write a config to start from."""

import shlex
from pathlib import Path

import click

from lockgrad_cli.commands.display import print_line
from lockgrad_cli.errors import InputError
from lockgrad_cli.job import examples


class InitCommand(click.Command):
    """Lists the examples in its help."""

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("EXAMPLE is one of"):
            formatter.write_dl(
                [(name, examples.describe_example(path)) for name, path in examples.examples().items()]
            )
        super().format_epilog(ctx, formatter)


@click.command(
    "init",
    cls=InitCommand,
    epilog="""\b
Examples:
  trainer init && trainer run config.yaml
  trainer init gan --out gan/config.yaml
""",
)
@click.argument("example", required=False)
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Where to write the config. Default: config.yaml.",
)
def command(example: str | None, out: Path | None) -> None:
    """Write a commented config that runs as it is, with the data that it needs. Nothing is overwritten."""
    source = examples.find_example(example or examples.DEFAULT_EXAMPLE)
    config = _destination(out, source.suffix)
    for path in examples.write_new_files(config, examples.example_files(source, config)):
        print_line(f"Wrote {path}")
    print_line(f"Next: trainer run {shlex.quote(str(config))}")


def _destination(out: Path | None, suffix: str) -> Path:
    if out is None:
        return Path(f"config{suffix}")
    if out.suffix.lower().replace(".yml", ".yaml") != suffix:
        raise InputError(f"--out names the config file, which must end in {suffix}: {out}")
    return out

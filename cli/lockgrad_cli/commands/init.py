"""`trainer init`: write a config to start from."""

from pathlib import Path

import click

from lockgrad_cli.commands.options import PATH, UserPath, set_option
from lockgrad_cli.display.terminal import print_line, print_notes
from lockgrad_cli.errors import InputError
from lockgrad_cli.init import examples
from lockgrad_cli.system import shell_word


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
  trainer init --data sales.csv --target price
  trainer init --data sales.csv --target stars --set loss=mse --set data.date_order=dmy
  trainer init --data sales.xlsx --target price --target sold --set data.weight=units
  trainer init --data photos/
  trainer init --data reviews.csv --target label --pretrained sentence-transformers/all-MiniLM-L6-v2
""",
)
@click.argument("example", required=False)
@click.option(
    "--data",
    type=PATH,
    metavar="PATH",
    help="Write a config for this table, text, .npz file, or folder of pictures or arrays.",
)
@click.option(
    "--target",
    "targets",
    multiple=True,
    metavar="COLUMN",
    help="The column or array to predict; for IDX, the labels' file. Repeat it for several columns.",
)
@click.option(
    "--pretrained", metavar="MODEL", help="Fine-tune this model: a name on huggingface.co, or a folder."
)
@set_option
@click.option(
    "--out",
    type=UserPath(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Where to write the config. Default: config.yaml.",
)
def init_command(
    example: str | None,
    data: Path | None,
    targets: tuple[str, ...],
    pretrained: str | None,
    overrides: tuple[str, ...],
    out: Path | None,
) -> None:
    """Write a commented config that runs as it is: an example, or one that suits your own data.

    Nothing is overwritten. With --data, --set takes `loss` and the `data.` keys.
    """
    if data is None:
        if targets or overrides or pretrained:
            raise click.UsageError("--pretrained, --target and --set go with --data")
        source = examples.find_example(example or examples.DEFAULT_EXAMPLE)
        config = _destination(out, source.suffix)
        files = examples.example_files(source, config)
    elif example is not None:
        raise click.UsageError("give either an EXAMPLE or --data, not both")
    else:
        config = _destination(out, ".yaml")
        files = {config: _suggested(data, targets, overrides, pretrained, config)}
    for path in examples.write_new_files(config, files):
        print_line(f"Wrote {path}")
    print_line(f"Next: trainer run {shell_word(config)}")


def _suggested(
    data: Path, targets: tuple[str, ...], overrides: tuple[str, ...], pretrained: str | None, config: Path
) -> bytes:
    from lockgrad_cli.init.recipe import render
    from lockgrad_cli.init.suggest import suggest

    examples.require_new(config)
    recipe = suggest(data, targets[0] if len(targets) == 1 else list(targets) or None, overrides, pretrained)
    print_notes(*recipe.dataset.notes)
    print_line(recipe.title)
    described = [each for each in recipe.dataset.encoding.describe() if each.role == "target"]
    for summary in described:
        which, loss = (f" `{summary.name}`", "") if described[1:] else ("", f" Loss: {recipe.loss_name}.")
        print_line(f"Target{which}: {summary.detail}.{loss}")
    if recipe.split_advice:
        print_line(
            f"Validation judges the model on {recipe.split_advice.subject}; "
            f"for {recipe.split_advice.others[0].comment}, see `split` in the config."
        )
    if pretrained:
        from lockgrad_cli.init.pretrained.duration import expected_duration

        print_line(expected_duration(recipe))
    return render(recipe, config).encode()


def _destination(out: Path | None, suffix: str) -> Path:
    if out is None:
        return Path(f"config{suffix}")
    if out.suffix.lower().replace(".yml", ".yaml") != suffix:
        raise InputError(f"--out names the config file, which must end in {suffix}: {out}")
    return out

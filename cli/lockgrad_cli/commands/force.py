"""The `--force` option of every command that writes to a path that the user names."""

import click

force_option = click.option(
    "--force", is_flag=True, help="Replace the output file even if it is not an earlier result of this kind."
)

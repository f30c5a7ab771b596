"""What the commands that use a trained model share: their options, and where their text goes."""

import sys
from collections.abc import Iterable
from pathlib import Path

import click

from lockgrad_cli.commands.options import PATH
from lockgrad_cli.display.terminal import print_line, printable
from lockgrad_cli.runs.outputs import OutputKind, write_output
from lockgrad_cli.system import piping

last_option = click.option(
    "--last", is_flag=True, help="Use the last weights, and not those that validated best."
)

threshold_option = click.option(
    "--threshold",
    type=float,
    metavar="P",
    help="Of two classes, predict the positive one wherever its probability is at least P.",
)

out_option = click.option(
    "--out",
    type=PATH,
    metavar="FILE",
    help="The file to write. Default: standard output.",
)


def deliver_file(pieces: Iterable[bytes], out: Path, kind: OutputKind) -> None:
    write_output(out, kind, pieces)
    if out.is_file():
        print_line(f"Wrote {out}")


def deliver(pieces: Iterable[str], out: Path | None, kind: OutputKind) -> None:
    """A file or a pipe gets the text as it is, in UTF-8. A terminal gets it with control codes escaped."""
    encoded = (piece.encode(errors="backslashreplace") for piece in pieces)
    if out is not None:
        deliver_file(encoded, out, kind)
    elif sys.stdout.isatty():
        piece = ""
        for piece in filter(None, pieces):
            print(printable(piece), end="", flush=True)
        print(end="" if piece.endswith("\n") else "\n")
    else:
        for content in encoded:
            with piping():
                sys.stdout.buffer.write(content)
                sys.stdout.buffer.flush()

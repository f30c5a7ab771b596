"""`trainer schema`."""

import json

import click

from lockgrad_cli.config.schema import json_schema, markdown_reference

EXAMPLES = """\b
Examples:
  trainer schema > lockgrad.schema.json
  trainer schema --markdown | less
"""


@click.command("schema", epilog=EXAMPLES)
@click.option("--markdown", is_flag=True, help="Print a reference of every key for people to read.")
@click.option("--json", "as_json", is_flag=True, help="Print the schema as JSON, which is the default.")
def schema_command(markdown: bool, as_json: bool) -> None:
    """Print the JSON Schema of a config, with which an editor completes and checks its keys."""
    if markdown and as_json:
        raise click.UsageError("give either --markdown or --json, not both")
    text = markdown_reference() if markdown else json.dumps(json_schema(), indent=2) + "\n"
    # As bytes, so that the formulas' Greek letters survive a redirect under any locale.
    click.echo(text.encode(), nl=False)

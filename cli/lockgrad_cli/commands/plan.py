"""`trainer plan`."""

from pathlib import Path

import click

from lockgrad_cli.check.sharding import ShardingReport
from lockgrad_cli.commands.options import job_argument, json_option, set_option
from lockgrad_cli.config import load_config
from lockgrad_cli.display.plan import print_plan
from lockgrad_cli.display.terminal import print_json
from lockgrad_cli.train.datasets import load_data

EXAMPLES = """\b
Examples:
  trainer plan config.yaml
  trainer plan config.yaml --set "parallel={strategy: auto, devices: 1024}"
  trainer plan config.yaml --set parallel.hardware.memory_gb=16 --json
"""


@click.command("plan", epilog=EXAMPLES)
@job_argument
@set_option
@json_option
def plan_command(job: Path, overrides: tuple[str, ...], as_json: bool) -> None:
    """Print how JOB is split: each layer's layout, each collective, and a device's memory.

    It starts no ranks and needs no MPI, so it serves for any number of devices.
    """
    config = load_config(job, overrides)
    report = ShardingReport(config, load_data(config))
    if as_json:
        print_json(report.as_tree())
    else:
        print_plan(report)

"""`python -m lockgrad_cli`: the `trainer` command, for where pip's scripts are not on PATH."""

from lockgrad_cli.commands import main

if __name__ == "__main__":
    main(prog_name="trainer")

"""The `trainer` command. For Python code it offers `load_run`, and nothing else here is public."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lockgrad_cli.inference.api import load_run

__all__ = ["load_run"]


def __getattr__(name: str) -> Any:
    # Imported on first use, since every command would otherwise wait for it.
    if name == "load_run":
        from lockgrad_cli.inference.api import load_run

        return load_run
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

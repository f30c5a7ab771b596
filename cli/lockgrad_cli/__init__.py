"""The `trainer` command. For Python code it offers `load_run`, `Classifier` and `Regressor`, and no more."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lockgrad_cli.estimators.scikit import Classifier as Classifier
    from lockgrad_cli.estimators.scikit import Regressor as Regressor
    from lockgrad_cli.inference.api import load_run

# Without the estimators, so that `import *` does not need scikit-learn.
__all__ = ["load_run"]

_MODULES = {"Classifier": "estimators.scikit", "Regressor": "estimators.scikit", "load_run": "inference.api"}


def __getattr__(name: str) -> Any:
    # Imported on first use, since every command would otherwise wait for them.
    if name in _MODULES:
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

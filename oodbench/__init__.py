"""How well do image classifiers handle unseen combinations of a category and a condition?"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Exports load on first use, so that commands which train nothing never import torch.
_EXPORTS = {
    "Batch": "methods.context",
    "Board": "checks.board",
    "Classifier": "models.classifier",
    "Context": "methods.context",
    "Method": "methods.base",
    "Record": "results.record",
    "UsageError": "errors",
    "evaluate": "runner.external",
    "load_method": "methods.registry",
    "load_model": "runner.external",
    "load_records": "results.store",
    "load_split": "runner.external",
    "preset": "protocol.settings",
    "register": "methods.registry",
    "register_dataset": "data.registry",
    "run": "runner.api",
    "si_score": "results.si",
    "tunable": "protocol.settings",
    "tune": "runner.api",
    "tuned_by": "protocol.settings",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'oodbench' has no attribute {name!r}")
    return getattr(import_module(f"oodbench.{_EXPORTS[name]}"), name)


def __dir__() -> list[str]:
    return __all__

"""The operators, a module for each family. Importing any of them registers all."""

import importlib
import pkgutil

from ..operator import OPERATORS

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = ["OPERATORS"]

"""Each operator, once: it checks and adjusts its attributes, and says which primitives compute it.

The operators are in `families`. The modules beside it are the machinery that they are written with.
"""

import importlib
import pkgutil

from . import families
from .operator import OPERATORS

for _module in pkgutil.iter_modules(families.__path__):  # importing a family registers its operators
    importlib.import_module(f"{families.__name__}.{_module.name}")

__all__ = ["OPERATORS"]

"""Maps a model lazily over the blocks of Dask arrays. Importing this registers it with `Model.run`."""

import sys
from collections.abc import Mapping
from typing import Any

from ..api.model import MAPPERS, Mapper, Recipe
from ..ir.backend import Backend


def _holds_dask_array(feeds: Mapping[str, Any]) -> bool:
    kind = getattr(sys.modules.get("dask.array"), "Array", None)  # there is none until Dask is imported
    return kind is not None and any(isinstance(value, kind) for value in feeds.values())


def _map_blocks(recipe: Recipe, backend: Backend, feeds: Mapping[str, Any]) -> dict[str, Any]:
    from .blocks import map_blocks  # Dask is optional, and slow to import

    return map_blocks(recipe, backend, feeds)


MAPPERS.append(Mapper(_holds_dask_array, _map_blocks))

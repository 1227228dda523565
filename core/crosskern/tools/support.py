"""Prints docs/operators.md: what the definitions, the standard's function bodies and the backends support."""

from collections.abc import Iterable

import onnx

from ..definitions.operator import OPERATORS, at_opset
from ..definitions.parameters import Takes
from ..frontends.onnx_functions import has_body
from ..frontends.onnx_nodes import NEWEST_OPSET, OLDEST_OPSET
from ..frontends.onnx_reader import CONTROL_FLOW
from ..ir.dtypes import ALL, OBJECT, SIGNED, UNSIGNED, DType
from ..runtime import selection

_BACKENDS = {"cpu": "cpu", "webgpu, opencl": "webgpu"}  # each column, and a backend that stands for it
_HEADER = """# Operators

<!-- Written by `make stub` from the definitions. Do not edit. -->

The operators of ONNX's default domain. The types are those of the first tensor operand: `f32` is float32,
`u8` is uint8, `ints` are the signed integers of 8 to 64 bits and `uints` the unsigned ones. `reference` has
the types of `cpu`. An operator with no function runs only as a node of a model.
"""


def _schema(name: str, opset: int) -> onnx.defs.OpSchema | None:
    """If a node of that name can be run."""
    if not onnx.defs.has(name, opset, "") or (schema := onnx.defs.get_schema(name, opset, "")).deprecated:
        return None
    return (
        schema if at_opset(name, opset) or name in ("Constant", *CONTROL_FLOW) or has_body(schema) else None
    )


def _types(schema: onnx.defs.OpSchema, opset: int) -> Iterable[DType]:
    operator = at_opset(schema.name, opset)
    for parameter in operator.parameters.values() if operator else ():
        if isinstance(parameter.kind, Takes):
            return ALL if OBJECT in parameter.kind.dtypes else parameter.kind.dtypes
    if schema.name.startswith("Sequence"):
        return ALL
    formal = schema.inputs[0] if has_body(schema) else schema.outputs[0]
    names = {"float32": "float", "float64": "double"}
    return [dtype for dtype in ALL if f"tensor({names.get(dtype.name, dtype.name)})" in formal.types]


def _shown(dtypes: set[DType]) -> str:
    def word(dtype: DType) -> str:
        for family, name in (SIGNED, "ints"), (UNSIGNED, "uints"):
            if dtype in family and dtypes.issuperset(family):
                return name
        return "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"

    return " ".join(dict.fromkeys(word(dtype) for dtype in ALL if dtype in dtypes))


def table() -> str:
    rows = [["operator", "function", "opsets", *_BACKENDS], ["---"] * (3 + len(_BACKENDS))]
    refused = []
    for name in sorted({schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}):
        schemas = {n: schema for n in range(OLDEST_OPSET, NEWEST_OPSET + 1) if (schema := _schema(name, n))}
        if not schemas:
            refused.append(name)
            continue
        first, last = min(schemas), max(schemas)
        types = set(_types(schemas[last], last))
        function = f"`{OPERATORS[name].name}`" if name in OPERATORS else ""
        by_backend = (_shown(types.intersection(selection.named(b).dtypes)) for b in _BACKENDS.values())
        rows.append([name, function, f"{first} to {last}" if first < last else str(last), *by_backend])
    lines = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([_HEADER, *lines, "", f"Not supported: {', '.join(refused)}.", ""])


if __name__ == "__main__":
    print(table(), end="")

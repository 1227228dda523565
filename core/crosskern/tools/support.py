"""Prints docs/operators.md: what the definitions, the standard's function bodies and the backends support."""

from collections.abc import Iterable

import onnx

from ..definitions.operator import OPERATORS, Operator, at_opset, of_domain
from ..definitions.parameters import Takes
from ..frontends.onnx_functions import has_body
from ..frontends.onnx_nodes import BEYOND_STANDARD, NEWEST_OPSET, OLDEST_OPSET
from ..frontends.onnx_reader import CONTROL_FLOW
from ..ir.dtypes import ALL, OBJECT, SIGNED, UNSIGNED, DType
from ..runtime import selection

_BACKENDS = {"cpu": "cpu", "webgpu, opencl": "webgpu"}  # each column, and a backend that stands for it
_HEADER = """# Operators

<!-- Written by `make stub` from the definitions. Do not edit. -->

The operators of ONNX's default domain. The types are those of the first tensor operand: `f32` is float32,
`u8` is uint8, `ints` are the signed integers of 8 to 64 bits and `uints` the unsigned ones. `reference` has
the types of `cpu`. An operator with no function runs only as a node of a model. Some also take the
[low-bit types](onnx.md#low-bit-types).
"""
_CONTRIBUTED = """
## com.microsoft

What ONNX Runtime's optimiser, quantizers and model builder write.
"""


def _schema(name: str, opset: int) -> onnx.defs.OpSchema | None:
    """If a node of that name can be run."""
    if not onnx.defs.has(name, opset, "") or (schema := onnx.defs.get_schema(name, opset, "")).deprecated:
        return None
    return (
        schema if at_opset(name, opset) or name in ("Constant", *CONTROL_FLOW) or has_body(schema) else None
    )


def _first_types(operator: Operator | None) -> Iterable[DType]:
    for parameter in operator.parameters.values() if operator else ():
        if isinstance(parameter.kind, Takes):
            return ALL if OBJECT in parameter.kind.dtypes else parameter.kind.dtypes
    return ()


def _types(schema: onnx.defs.OpSchema, opset: int) -> Iterable[DType]:
    if types := _first_types(at_opset(schema.name, opset)):
        return types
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


def _function(name: str) -> str:
    return f"`{OPERATORS[name].name}`" if name in OPERATORS else ""


def _by_backend(types: Iterable[DType]) -> list[str]:
    return [_shown(set(types).intersection(selection.named(b).dtypes)) for b in _BACKENDS.values()]


def _lines(header: list[str], rows: list[list[str]]) -> list[str]:
    return [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)]


def table() -> str:
    standard, contributed, refused = [], [], []
    for name in sorted({schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}):
        schemas = {n: schema for n in range(OLDEST_OPSET, NEWEST_OPSET + 1) if (schema := _schema(name, n))}
        if not schemas:
            refused.append(name)
            continue
        first, last = min(schemas), max(schemas)
        opsets = f"{first} to {last}" if first < last else str(last)
        standard.append([name, _function(name), opsets, *_by_backend(_types(schemas[last], last))])
    for name in of_domain("com.microsoft"):
        full = f"com.microsoft::{name}"
        contributed.append([name, _function(full), *_by_backend(_first_types(at_opset(full, 1)))])
    lines = [
        _HEADER,
        *_lines(["operator", "function", "opsets", *_BACKENDS], standard),
        f"\nNot in the standard, but run as in ONNX Runtime: {', '.join(BEYOND_STANDARD)}.",
        f"\nNot supported: {', '.join(refused)}.",
        _CONTRIBUTED,
        *_lines(["operator", "function", *_BACKENDS], contributed),
    ]
    return "\n".join([*lines, ""])


if __name__ == "__main__":
    print(table(), end="")

"""Keeps a graph's quantized weights packed.

A large constant of 2 or 4 bits is held as bytes, and unpacked by a call of its own. A MatMul, Gemm or Gather
of a dequantized constant reads the codes instead, so that no run computes all the floats.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace

import numpy as np

from ..definitions.families.packed_weights import gather_dequantized, multiply_packed, unpack
from ..definitions.families.quantization import LEAST_PACKED
from ..definitions.operator import Operator
from ..ir import pages
from ..ir.dtypes import INT8, PACKED_BITS, SHORT_INTEGERS, UINT8, Array
from .onnx_body import Body, Call, Defined
from .onnx_codes import Packed, blocks_of, product_codes, sign_bit, whole
from .onnx_qdq import DEQUANTIZING, PRODUCTS, multiply_integers

_UNPACK, _GATHER, _MULTIPLY = Operator(unpack), Operator(gather_dequantized), Operator(multiply_packed)
_MOVES = "transpose", "reshape", "flatten", "squeeze", "unsqueeze", "identity"


def _derived(name: str, *what: object) -> str:
    """No file has such a name, as it is not UTF-8."""
    return f"{name}\ud800{what}"


class _Packer:
    """Rewrites calls, and says how to make the constants that they then need."""

    def __init__(self, calls: list[Call], given: dict[str, Array | Packed]) -> None:
        self.added: dict[str, Callable[[], Array]] = {}
        self._calls, self._given = calls, given
        self._makers = {name: call for call in calls for name in call.outputs}
        self._unpackings: dict[str, Call] = {}
        for name in given:
            self._unpack_from(name, None)

    def _add(self, name: str, make: Callable[[], Array]) -> str:
        self.added[name] = make
        return name

    def _unpack_from(self, name: str, codes: str | None) -> None:
        """From a product's codes, or else from its own."""
        if isinstance(found := self._given[name], Packed):
            flipped = sign_bit(found.dtype) if codes else 0
            attributes = dict(dtype=found.dtype, width=found.width, shape=found.shape, flipped=flipped)
            source = codes or self._add(_derived(name), lambda: found.rows)
            self._unpackings[name] = Call(
                f"constant {name!r}", Defined(_UNPACK, attributes), (source,), (name,)
            )

    def _maker(self, name: str, *kinds: str) -> Call | None:
        return call if (call := self._makers.get(name)) and call.kind in kinds else None

    def _dequantizer(self, name: str) -> Call | None:
        """The call that makes this tensor, if it dequantizes a large constant."""
        if not (call := self._maker(name, *DEQUANTIZING)) or len(call.inputs) not in (2, 3):
            return None
        are_constant = all(name in self._given for name in (*call.inputs[:2], *call.needs))
        return call if are_constant and math.prod(self._given[call.inputs[0]].shape) >= LEAST_PACKED else None

    def _is_dequantized(self, name: str) -> bool:
        while move := self._maker(name, *_MOVES):
            name = move.inputs[0]
        return self._maker(name, *DEQUANTIZING) is not None

    def _as_lookup(self, gather: Call) -> Call | None:
        if not (source := self._dequantizer(gather.inputs[0])):
            return None
        attributes = source.attributes | {"gather_axis": gather.attributes.get("axis", 0)}
        return replace(gather, action=Defined(_GATHER, attributes), inputs=(gather.inputs[1], *source.inputs))

    def _as_packed_product(self, product: Call) -> Call | None:
        (a, b, *c), attributes = product.inputs, product.attributes
        summed = attributes.pop("trans_b", 0)  # the axis of the weights
        while move := self._maker(b, "transpose", "identity"):
            order = move.attributes.get("perm", [1, 0] if move.kind == "transpose" else [0, 1])
            if order not in ([0, 1], [1, 0]) or summed not in (0, 1):
                return None
            b, summed = move.inputs[0], int(order[int(summed)])
        if summed not in (0, 1) or not isinstance(summed, int) or not (source := self._dequantizer(b)):
            return None
        name, scale, zero_point, *_ = *source.inputs, ""
        weights = self._given[name]
        dtype, shape = weights.dtype, weights.shape
        zero_points = whole(self._given[zero_point]) if zero_point else np.zeros((), dtype)
        # A network whose activations are quantized too is small, and runs faster on floats.
        is_suited = dtype in SHORT_INTEGERS or (dtype in (INT8, UINT8) and not self._is_dequantized(a))
        if not (is_suited and len(shape) == 2 and zero_points.dtype == dtype):
            return None
        if not (
            blocks := blocks_of(shape, summed, whole(self._given[scale]), zero_points, source.attributes)
        ):
            return None
        bits, size = PACKED_BITS.get(dtype, 8), blocks.size
        codes = self._add(
            _derived(name, summed, size),
            lambda: product_codes(weights, summed, size),
        )
        if summed:  # a table of embeddings may be the last layer's weights too
            self._unpack_from(name, codes)
        scales = scale
        if blocks.scales is not self._given[scale]:
            scales = self._add(_derived(b, summed, "scales"), lambda: blocks.scales)
        zeros = self._add(_derived(b, summed, "zero points"), lambda: blocks.zero_points)
        is_old = product.kind == "_gemm_of_matrices"
        attributes |= dict(bits=bits, block_size=size, depth=shape[summed], as_row=is_old)
        return replace(product, action=Defined(_MULTIPLY, attributes), inputs=(a, scales, codes, zeros, *c))

    def rewritten(self) -> list[Call]:
        found = []
        for call in self._calls:
            if call.kind in PRODUCTS:
                call = self._as_packed_product(call) or call
            found.append((call.kind == "gather" and self._as_lookup(call)) or call)
        return [*self._unpackings.values(), *found]


def _just_in_time(calls: list[Call], constants: Collection[str], outputs: Iterable[str]) -> Iterator[Call]:
    """With each call that only expands weights right before its first reader, or dropped if it has none.

    Files have them all at the start, where their results would all be alive at once.
    """
    expanded: set[str] = set()
    waiting: dict[str, Call] = {}

    def needed(names: Iterable[str]) -> Iterator[Call]:
        pending = list(names)
        while pending:
            if (call := waiting.get(pending[-1])) is None:
                pending.pop()
            elif earlier := [name for name in call.needs if name in waiting]:
                pending += earlier
            else:
                yield waiting.pop(pending.pop())

    for call in calls:
        starts = call.kind in ("unpack", *DEQUANTIZING)
        follows = call.kind in ("cast", *_MOVES) and call.inputs[0] in expanded
        if (starts or follows) and all(name in constants or name in expanded for name in call.needs):
            waiting[call.outputs[0]] = call
            expanded.add(call.outputs[0])
        else:
            yield from needed(call.needs)
            yield call
    yield from needed(outputs)


def _as_held(constant: Array | Packed, is_default: bool) -> Array | Packed:
    if is_default or constant.dtype not in PACKED_BITS or math.prod(constant.shape) < LEAST_PACKED:
        return pages.original(constant.unpacked()) if isinstance(constant, Packed) else constant
    return constant if isinstance(constant, Packed) else Packed.of(constant)


def add_constants(body: Body, stored: dict[str, Array | Packed], defaults: Collection[str]) -> None:
    """Move a graph's initializers into its body. A run may replace those among `defaults`."""
    held = {name: _as_held(found, name in defaults) for name, found in (stored | body.constants).items()}
    fixed = {name: found for name, found in held.items() if name not in defaults}
    multiply_integers(body, fixed)
    packer = _Packer(body.calls, fixed)
    arrays = {name: found for name, found in held.items() if not isinstance(found, Packed)}
    calls, added, outputs = packer.rewritten(), packer.added, dict(body.outputs)
    body.calls = list(_just_in_time(calls, {*arrays, *added}, outputs))
    used = {*outputs, *defaults, *(name for call in body.calls for name in call.needs)}
    body.constants = {name: array for name, array in arrays.items() if name in used}
    added = {name: make for name, make in added.items() if name in used}
    # From here on only `added` holds an original, so each goes as soon as it has been rearranged.
    stored.clear()
    del held, fixed, packer, arrays
    while added:
        name, make = added.popitem()
        body.constants[name] = pages.original(make())

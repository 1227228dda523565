"""What follows from a primitive's axes, and from its stating none."""

from dataclasses import dataclass

import numpy as np
import pytest

import crosskern as ck
from crosskern import ops
from crosskern.gpu.splitting.cuts import cuts
from crosskern.ir.axes import Role
from crosskern.ir.dtypes import FLOAT32
from crosskern.ir.graph import Graph, Node
from crosskern.ir.lowering import operations
from crosskern.ir.primitives import Primitive, RowWise
from crosskern.ir.sizes import Scope
from crosskern.ir.views import View
from crosskern.on_dask.mixing import Items
from crosskern.passes.batches import separable_batch
from crosskern.reference.primitives import compute
from tests.arrays import assert_close, values

X, W = values(2, 4, 5, 6), values(3, 4, 2, 2)

CALLS = {
    "add": (ops.add, 240),
    "matmul": (lambda x, y: x @ ops.transpose(y, perm=[0, 1, 3, 2]), 2 * 4 * 5 * 5 * 6),
    "conv": (lambda x, y: ops.conv(x, W), 2 * 3 * 4 * 5 * 16),
    "pool": (lambda x, y: ops.max_pool(x, kernel_shape=2), 2 * 4 * 4 * 5 * 4),
    "softmax": (lambda x, y: ops.softmax(x), 240),
    "sum": (lambda x, y: ops.reduce_sum(x, [3]), 240),
    "cumsum": (lambda x, y: ops.cumsum(x, 1), 240),
    "gather": (lambda x, y: ops.gather(x, [1, 0], axis=2), 2 * 4 * 2 * 6),
    "concat": (lambda x, y: ops.concat(x, y, axis=1), 480),
    "pad": (lambda x, y: ops.pad(x, [1, 1], axes=[3]), 2 * 4 * 5 * 8),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_parallel_axis_keeps_its_positions_apart(name):
    function, count = CALLS[name]
    model = ck.compile(lambda x, y: function(x, y), backend="reference")
    model(X, X)
    node = model._executors[0].plans[0].graph.nodes[0]
    assert operations(node) == count

    def operands(node):
        return [
            v.over(values(v.buffer.size, seed=n) if v.data is None else v.buffer.data)
            for n, v in enumerate(node.operands)
        ]

    whole, found = compute(node, operands(node)), list(cuts(node, int))
    assert len(found) >= sum(axis.role is Role.PARALLEL for axis in node.axes) > 0
    for cut in (cut for cut in found if cut.size > 1):
        parts = [compute(part, operands(part)) for part in (cut.part(0, 1), cut.part(1, cut.size - 1))]
        assert_close(np.concatenate(parts, cut.axes[-1]), whole)


@dataclass(frozen=True, eq=False)
class Silent(Primitive):
    grid: tuple = ()


def new(*shape):
    return View.new(shape, FLOAT32)


@pytest.fixture
def batch():
    return Scope(guessing=False).dimension("batch", 4)


@pytest.mark.parametrize(("primitive", "is_parallel"), [(RowWise(), True), (Silent(), False)])
def test_an_opaque_node_is_neither_cut_nor_run_in_parts(primitive, is_parallel, batch):
    x, y = new(batch, 3), new(batch, 3)
    node = Node(primitive, (x,), y, ("mine",))
    assert len(list(cuts(node, int))) == is_parallel
    assert (separable_batch(Graph((x,), (y,), (node,))) is not None) == is_parallel


TOUCHING = {
    "operand": lambda x, batch: (Silent(), (x,), new(3), ()),
    "first item": lambda x, batch: (Silent(), (x.select(0, 0),), new(3), ()),
    "output": lambda x, batch: (Silent(), (), new(batch), ()),
    "second output": lambda x, batch: (Silent(), (), new(3), (new(batch),)),
    "size": lambda x, batch: (Silent((batch + 1,)), (), new(3), ()),
}


@pytest.mark.parametrize("name", TOUCHING)
def test_an_opaque_node_mixes_any_batch_that_it_touches(name, batch):
    x = new(batch, 3)
    primitive, operands, output, others = TOUCHING[name](x, batch)
    items = Items(batch, [x], ())
    items.follow(Node(Silent((3,)), (new(3),), new(3), ("apart",), (new(2),)))
    with pytest.raises(ck.Unsupported, match="mine mixes the items"):
        items.follow(Node(primitive, operands, output, ("mine",), others))

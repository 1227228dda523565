"""A model is refused if its result would depend on the blocks, and taken if its items stay apart."""

from functools import partial
from random import Random

import dask.array as da
import numpy as np
import pytest

import crosskern as ck
from bench import networks
from crosskern import ops
from tests import models
from tests.arrays import assert_close, assert_equal, values
from tests.graph_steps import centre, concat, cut, mirror, pad, pool, reshape, transpose
from tests.on_dask.common import W, X, blocks, compiled, loaded, unknown
from tests.passes.test_batches import MIXING


def items(x):
    return ops.range(0, x.shape[0], 1)


def peaks(x):
    return ops.argmax(x[:, :, 0, 0], axis=1, keepdims=False)


def for_each_item(x, *numbers):
    """Each number, repeated along a row that is as long as the batch."""
    return ops.expand(np.float32(numbers)[:, None], [len(numbers), x.shape[0]])


REFUSED = {name: (function, "depend on the blocks") for name, function in MIXING.items()} | {
    "named": (lambda x: ops.softmax(x, axis=0), "softmax mixes the items"),
    "keys": (
        lambda x: ops.transpose(ops.attention(*[ops.transpose(x, perm=[2, 1, 0, 3])] * 3), perm=[2, 1, 0, 3]),
        "attention mixes the items",
    ),
    "cumsum": (lambda x: ops.cumsum(x, 0), "cumsum mixes the items"),
    "range of all": (lambda x: ops.dynamic_quantize_linear(x)[0], r"(?s)mixes the items.*array.map_blocks"),
    "lookup": (lambda x: ops.gather(x, ops.argmax(x[:, 0, 0], axis=1, keepdims=False)), "gather mixes"),
    "reversed output": (lambda x: x[::-1], "mixes the items"),
    "rotation": (lambda x: ops.concat(x, x, axis=0)[1 : x.shape[0] + 1], "mixes the items"),
    "next": (lambda x: ops.pad(x, [0, 1], axes=[0])[1:], "pad mixes the items"),
    "previous": (lambda x: ops.gather(x, items(x) - 1), "gather mixes"),
    "all the first": (lambda x: ops.gather(x, items(x) * 0), "gather mixes"),
    "data picks the item": (lambda x: ops.gather(x, items(x) * 0 + peaks(x)), "gather mixes"),
    "first five": (lambda x: ops.gather(x, ops.min(items(x), 4)), "gather mixes"),
    "time major lookup": (
        lambda x: ops.gather(ops.reshape(ops.transpose(x, perm=[1, 0, 2, 3]), [-1, 36]), items(x) * 4),
        "gather mixes",
    ),
    "another's index": (
        lambda x: ops.gather(ops.reshape(x, [-1, 36]), (items(x) * -4 - 4 + peaks(x))[::-1]),
        "gather mixes",
    ),
    "wrapped": (lambda x: ops.pad(x, [1, 0], axes=[0], mode="wrap")[:-1], "pad mixes"),
    "scattered": (lambda x: ops.scatter_nd(x, (items(x) * -1 - 1)[:, None], -x), "scatter_nd mixes"),
    "dealt out": (lambda x: x + ops.reshape(for_each_item(x, 1, 2, 3, 4), [-1, 4, 1, 1]), "add mixes"),
    "halves": (
        lambda x: ops.reshape(ops.concat(for_each_item(x, 1)[0], for_each_item(x, 2)[0], axis=0), [-1, 2]),
        "mixes the items",
    ),
    "branch": (lambda x: -x if x.shape[0] > 4 else x, "a batch of 3 otherwise than one of 7"),
    "seeded": (lambda x: ops.random_uniform_like(x, seed=1.0), "an item's place"),
    "python": (lambda x: x * (1 / x.shape[0]), "ties the size of the batch"),
    "reshape": (lambda x: ops.reshape(x, [7, -1]), "ties the size of the batch"),
    "total": (lambda x: ops.reduce_sum(x), "mixes the items"),
    "transposed": (lambda x: ops.transpose(x), "expected the batch as axis 0"),
    "merged": (lambda x: ops.reshape(x, [-1, 6]), "expected the batch as axis 0"),
    "constant": (lambda x: (x, W), "'output_1' has shape"),
    "nonzero": (lambda x: ops.nonzero(x), "nonzero: a shape or a branch depends on the data"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_would_depend_on_the_blocks_is_refused(name):
    function, mention = REFUSED[name]
    with pytest.raises(ck.Unsupported, match=mention):
        compiled(function)(blocks(values(7, 4, 6, 6)))


def test_a_question_about_the_batch_must_have_one_answer_for_the_blocks_and_the_whole():
    squeezing = compiled(lambda x: ops.squeeze(x[:, None]))
    assert_equal(squeezing(blocks(X, 4)).compute(), X)
    for x in blocks(X, 5), unknown(blocks(X, 4)):
        with pytest.raises(ck.Unsupported, match="a batch of 1 otherwise"):
            squeezing(x)
    with pytest.raises(ck.Unsupported, match="a batch of 6000 otherwise"):
        compiled(lambda x: x[:5000])(da.zeros((6000, 3), chunks=100))


def looped(nodes, states=("x",), turns=9):
    """The states go from `a`, `b`, `c` to `A`, `B`, `C`. `y` is the sum of all turns' `out`."""
    own = "abc"[: len(states)]
    inputs = {"i": ck.Spec((), "int64"), "go": ck.Spec((), "bool")} | dict.fromkeys(
        own, ck.Spec((None, 3), "f4")
    )
    body = models.model(nodes, inputs, ["go", *own.upper(), "out"]).graph
    nodes = [
        models.node("Softmax", "x", "mixed", axis=0),
        models.node("Loop", ["turns", "", *states], [*(f"last_{n}" for n in own), "outs"], body=body),
        models.node("ReduceSum", "outs axes", "y", keepdims=0),
    ]
    return loaded(nodes, {"x": ("batch", 3)}, constants={"turns": turns, "axes": [0], "five": 5})


def copies(**sources):
    return [models.node("Identity", source, name) for name, source in sources.items()]


def in_the_sixth_turn(name):
    then, otherwise = (models.model(copies(r=n), {}, ["r"]).graph for n in (name, "a"))
    return [
        models.node("Equal", "i five", "now"),
        models.node("If", "now", "out", then_branch=then, else_branch=otherwise),
        models.node("Add", "a x", "A"),
    ]


@pytest.mark.parametrize(
    "loop",
    [
        lambda name: looped(copies(out="a", A="x"), [name]),
        lambda name: looped(copies(out="c", C="b", B="a", A=name), ["x"] * 3),
        lambda name: looped(in_the_sixth_turn(name)),
    ],
    ids=["first turn", "fourth turn", "sixth turn"],
)
def test_every_turn_of_a_loop_counts(loop):
    assert_close(loop("x")(blocks(X)).compute(), loop("x")(X))
    with pytest.raises(ck.Unsupported, match=r"Softmax.* mixes the items"):
        loop("mixed")(blocks(X))


def time_major(x):
    rows = ops.reshape(ops.transpose(x, perm=[1, 0, 2, 3]), [-1, 6]) @ values(6, 6)
    return ops.transpose(ops.reshape(rows, [4, -1, 6, 6]), perm=[1, 0, 2, 3])


def recurrent(x, layout=1):
    return ops.rnn(ops.reshape(x, [-1, 24, 6]), values(1, 2, 6), values(1, 2, 2), layout=layout)


KEPT_APART = {
    "time major": time_major,
    "recurrent": recurrent,
    "twins": lambda x: ops.sub(*ops.split(ops.relu(ops.concat(x, -x, axis=0)), num_outputs=2)),
    "grid": lambda x: ops.grid_sample(x, ops.tanh(ops.transpose(x[:, :2], perm=[0, 2, 3, 1]))),
    "gather_nd": lambda x: ops.gather_nd(x, ops.argmax(x[:, :, 0, 0], axis=1), batch_dims=1),
    "scatter": lambda x: ops.scatter_elements(x, ops.argmax(x, axis=1), x[:, :1] * 2, axis=1),
    "unpool": lambda x: ops.max_unpool(
        *ops.max_pool(x, kernel_shape=2, strides=2, return_indices=True), kernel_shape=2, strides=2
    ),
    "own": lambda x: ops.gather(ops.reshape(x, [-1, 6, 6]), items(x) * 4 + peaks(x)),
    "own from 1": lambda x: ops.gather(ops.reshape(x, [-1, 6, 6]), items(x) * 4 + (peaks(x) + 1) - 1),
    "own pairs": lambda x: ops.gather_nd(x, ops.concat(items(x)[:, None], peaks(x)[:, None], axis=1)),
    "tiled": lambda x: x + ops.reshape(ops.tile(values(4), [x.shape[0]]), [-1, 4, 1, 1]),
    "long recurrence": lambda x: ops.lstm(
        ops.reshape(x, [-1, 144, 1]), values(2, 8, 1), values(2, 8, 2), layout=1, direction="bidirectional"
    ),
    "topk": lambda x: ops.topk(x, 2)[0],
    "resize": lambda x: ops.resize(x, scales=[1, 1, 2, 2], mode="linear"),
    "transposed conv": lambda x: ops.conv_transpose(x, values(4, 2, 3, 3), strides=2),
    "groups": lambda x: ops.group_normalization(x, values(4), values(4), num_groups=2),
}


@pytest.mark.parametrize("name", KEPT_APART)
def test_items_are_followed_through_any_layout(name):
    x = values(7, 4, 6, 6)
    assert_close(compiled(KEPT_APART[name])(blocks(x, 3)).compute(), compiled(KEPT_APART[name])(x))


def shuffle_axes(x, random):
    return ops.transpose(x, perm=random.sample(range(4), 4))


def shuffle_sizes(x, random):
    return ops.reshape(x, random.sample(x.shape, 4))


def test_a_random_graph_is_refused_or_right():
    def network(x, seed):
        random = Random(seed)
        for step in random.choices(
            [transpose, reshape, cut, concat, pad, mirror, pool, centre, shuffle_axes, shuffle_sizes], k=3
        ):
            x = step(x, random)
        return x

    x, accepted = values(5, 2, 5, 3), 0
    for seed in range(300):
        model = compiled(partial(network, seed=seed))
        try:
            y = model(blocks(x, 2))
        except ck.Unsupported:
            continue
        assert_close(y.compute(), model(x))
        accepted += 1
    assert accepted > 75


def test_a_recurrence_along_the_batch_is_refused():
    with pytest.raises(ck.Unsupported, match="rnn: its number of turns"):
        compiled(lambda x: recurrent(x, layout=0))(blocks(values(7, 4, 6, 6)))


@pytest.mark.parametrize(
    ("network", "feeds", "shape"),
    [
        (networks.resnet18, networks.image_feeds(1), (1000,)),
        (networks.seeded_minilm, networks.token_feeds(1, 16), (16, 384)),
    ],
)
def test_ordinary_networks_are_taken_at_any_size(network, feeds, shape):
    many = {n: da.zeros((10**8, *a.shape[1:]), dtype=a.dtype, chunks={0: 10**7}) for n, a in feeds.items()}
    [output] = ck.load(network(), backend="reference").run(many).values()
    assert output.shape == (10**8, *shape)


def test_attention_keeps_its_items_apart():
    model, x = compiled(lambda x: ops.attention(x, x[:, :2], x[:, 2:], is_causal=True)), values(7, 4, 6, 6)
    assert_close(model(blocks(x)).compute(), model(x))

"""Small models and Dask arrays."""

import dask.array as da
import numpy as np

import crosskern as ck
from crosskern import ops
from tests import models
from tests.arrays import values

X, W = values(11, 3), models.WEIGHTS
Y = np.maximum(X @ W, 0)


def compiled(function):
    return ck.compile(function, backend="reference")


def loaded(nodes, inputs, **options):
    specs = {name: ck.Spec(shape, "float32") for name, shape in inputs.items()}
    return ck.load(models.model(nodes, specs, **options), backend="reference")


def dense(kind, weights=W, **options):
    if kind == "function":
        return ck.compile(lambda x: ops.relu(ops.matmul(x, weights)), **options)
    if kind == "reads shapes":  # and so is traced again wherever it is built
        return ck.compile(lambda x: ops.relu(ops.reshape(x, [x.shape[0], -1]) @ weights), **options)
    nodes = [models.node("MatMul", "x w", "product"), models.node("Relu", "product", "y")]
    proto = models.model(nodes, {"x": ck.Spec(("batch", 3), "float32")}, constants={"w": weights})
    return ck.load(proto, **options)


def blocks(array, chunks=4):
    return da.from_array(array, chunks={0: chunks})


def unknown(array):
    return array[da.ones(array.shape[0], dtype=bool, chunks=array.chunks[:1])]

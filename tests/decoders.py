"""Small seeded decoders with a cache, as ONNX Runtime's builder and PyTorch's exporters write them."""

import numpy as np

import crosskern as ck
from crosskern import Spec
from tests.models import model, node

GROUPS, SIZE, WORDS = 2, 8, 11
POSITIONS = 1024


def _grouped(n):
    inputs = f"q{n} k{n} v{n} past_k{n} past_v{n} last total cos sin"
    options = {"num_heads": 2 * GROUPS, "kv_num_heads": GROUPS, "do_rotary": 1}
    return [node("com.microsoft::GroupQueryAttention", inputs, f"y{n} present_k{n} present_v{n}", **options)]


def _exported(n):
    """Each key head is repeated for two query heads. It has no mask, which a cache does not depend on."""
    nodes = []
    for part in "qkv":
        nodes.append(node("Reshape", f"{part}{n} in_heads", f"{part}{n}_split"))
        nodes.append(node("Transpose", f"{part}{n}_split", f"{part}{n}_heads", perm=[0, 2, 1, 3]))
    for part in "kv":
        nodes += [
            node("Concat", f"past_{part}{n} {part}{n}_heads", f"present_{part}{n}", axis=-2),
            node("Unsqueeze", f"present_{part}{n} two", f"{part}{n}_single"),
            node("Expand", f"{part}{n}_single twice", f"{part}{n}_twice"),
            node("Reshape", f"{part}{n}_twice repeated", f"{part}{n}_all"),
        ]
    return [
        *nodes,
        node("Transpose", f"k{n}_all", f"k{n}_columns", perm=[0, 1, 3, 2]),
        node("Mul", f"k{n}_columns scale", f"k{n}_scaled"),
        node("Mul", f"q{n}_heads scale", f"q{n}_scaled"),
        node("MatMul", f"q{n}_scaled k{n}_scaled", f"scores{n}"),
        node("Softmax", f"scores{n}", f"weights{n}"),
        node("MatMul", f"weights{n} v{n}_all", f"y{n}_heads"),
        node("Transpose", f"y{n}_heads", f"y{n}_split", perm=[0, 2, 1, 3]),
        node("Reshape", f"y{n}_split merged", f"y{n}"),
    ]


STYLES = {"grouped": _grouped, "exported": _exported}


def decoder(style, layers=1):
    random, width = np.random.default_rng(0), 2 * GROUPS * SIZE

    def weights(*shape):
        return (random.normal(size=shape) / shape[0] ** 0.5).astype("float32")

    angles = np.arange(POSITIONS, dtype="float32")[:, None] / 4 ** np.arange(SIZE // 2, dtype="float32")
    constants = {"words": weights(WORDS, width), "head": weights(width, WORDS), "gain": np.ones(width, "f")}
    constants |= {"cos": np.cos(angles), "sin": np.sin(angles), "scale": np.float32(SIZE**-0.25)}
    constants |= {"one": [1], "two": [2], "second": 1, "twice": [1, 1, 2, 1, 1], "merged": [0, 0, width]}
    constants |= {"in_heads": [0, 0, -1, SIZE], "repeated": [0, 2 * GROUPS, -1, SIZE]}
    inputs = {"tokens": Spec(("batch", "count"), "int64"), "mask": Spec(("batch", "total"), "int64")}
    nodes = [
        node("ReduceSum", "mask one", "lengths", keepdims=0),
        node("Sub", "lengths one", "last64"),
        node("Cast", "last64", "last", to=6),
        node("Shape", "mask", "shape"),
        node("Gather", "shape second", "total64"),
        node("Cast", "total64", "total", to=6),
        node("Gather", "words tokens", "x0"),
    ]
    for n in range(layers):
        inputs |= {f"past_{part}{n}": Spec(("batch", GROUPS, "past", SIZE), "float32") for part in "kv"}
        nodes.append(node("LayerNormalization", f"x{n} gain", f"normal{n}"))
        for part, columns in zip("qkvo", (width, width // 2, width // 2, width), strict=True):
            constants[f"w{part}{n}"] = weights(width, columns)
        nodes += [node("MatMul", f"normal{n} w{part}{n}", f"{part}{n}") for part in "qkv"]
        nodes += [*STYLES[style](n), node("MatMul", f"y{n} wo{n}", f"o{n}")]
        nodes.append(node("Add", f"x{n} o{n}", f"x{n + 1}"))
    nodes.append(node("MatMul", f"x{layers} head", "logits"))
    presents = [name.replace("past", "present") for name in inputs if "past" in name]
    return model(nodes, inputs, ["logits", *presents], constants=constants)


def blank_cache(loaded, batch=1):
    empty = np.zeros((batch, GROUPS, 0, SIZE), "float32")
    return {name: ck.tensor(empty, backend=loaded.backend) for name in loaded.inputs if "past" in name}


def step_feeds(cache, count, seed=0):
    batch, _, past, _ = cache["past_k0"].shape
    tokens = np.random.default_rng([seed, past]).integers(WORDS, size=(batch, count))
    return {"tokens": tokens, "mask": np.ones((batch, past + count), "int64"), **cache}


def cache_of(outputs):
    return {name.replace("present", "past"): each for name, each in outputs.items() if name != "logits"}

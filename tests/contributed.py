"""Models of one `com.microsoft` node. The emulators, which lack ONNX Runtime, use them too."""

from tests.models import model, node


def one_node(name, order, arrays, outputs="y", fed=None, **attributes):
    """The model, and its feeds. All that is not `fed` is constant."""
    arrays = {name: array for name, array in arrays.items() if array is not None}
    feeds = {name: arrays.pop(name) for name in fed or list(arrays)}
    names = [name if name in feeds or name in arrays else "" for name in order]
    while not names[-1]:
        names.pop()
    only = node(f"com.microsoft::{name}", names, outputs, **attributes)
    return model([only], feeds, outputs.split(), constants=arrays), feeds


def product_model(x, operands, attributes, **others):
    arrays = dict(zip(["a", "b", "scales", "zero_points"], (x, *operands), strict=True)) | others
    attributes = {name.upper() if len(name) == 1 else name: value for name, value in attributes.items()}
    return one_node("MatMulNBits", [*list(arrays)[:4], "g_idx", "bias"], arrays, fed=["a"], **attributes)

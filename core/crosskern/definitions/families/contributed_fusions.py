"""Products, convolutions and biases that ONNX Runtime's optimiser has fused with an activation.

Each is spelled out again, since the passes fuse it anyway.
"""

from collections.abc import Callable
from typing import Annotated

from ...ir.errors import InvalidArgument
from ...ir.sizes import agree
from ...ir.views import View
from ..builder import rounded
from ..operator import operator
from ..parameters import Floats, PerAxis, one_of, require_shape
from . import activations
from .arithmetic import add, clip, mul
from .convolution import conv
from .experimental import parametric_softplus, scaled_tanh
from .linear import gemm, multiply
from .recurrent import Coefficients
from .windows import AutoPad


def _clip(x: View, *, min: float, max: float) -> View:
    return clip(x, rounded(min, x.dtype), rounded(max, x.dtype))


# Each with the names of its parameters, in order.
_ACTIVATIONS: dict[str, tuple[Callable[..., View], tuple[str, ...]]] = {
    "": (lambda x: x, ()),
    "Celu": (activations.celu, ("alpha",)),
    "Clip": (_clip, ("min", "max")),
    "Elu": (activations.elu, ("alpha",)),
    "HardSigmoid": (activations.hard_sigmoid, ("alpha", "beta")),
    "HardSwish": (activations.hard_swish, ()),
    "LeakyRelu": (activations.leaky_relu, ("alpha",)),
    "ParametricSoftplus": (parametric_softplus, ("alpha", "beta")),
    "Relu": (activations.relu, ()),
    "ScaledTanh": (scaled_tanh, ("alpha", "beta")),
    "Selu": (activations.selu, ("alpha", "gamma")),
    "Sigmoid": (activations.sigmoid, ()),
    "Softplus": (activations.softplus, ()),
    "Softsign": (activations.softsign, ()),
    "Tanh": (activations.tanh, ()),
    "ThresholdedRelu": (activations.thresholded_relu, ("alpha",)),
}
Activation = Annotated[str, one_of(tuple(_ACTIVATIONS))]


def _activated(x: View, activation: str, given: dict[str, float | None]) -> View:
    function, names = _ACTIVATIONS[activation]
    if missing := [name for name in names if given.get(name) is None]:
        raise InvalidArgument(f"activation is {activation!r}; expected its parameter {missing[0]} too")
    return function(x, **{name: given[name] for name in names})


def _biased(x: View, bias: View | None) -> View:
    if bias is None:
        return x
    require_shape("bias", bias, x.shape[-1:] or [1], "one for each element of a row")
    return add(x, bias)


@operator("com.microsoft::Gelu", public=False)
def exact_gelu(x: Floats) -> View:
    return activations.gelu(x)


@operator("com.microsoft::BiasGelu", public=False)
def bias_gelu(a: Floats, b: Floats) -> View:
    return activations.gelu(_biased(a, b))


@operator("com.microsoft::FastGelu", public=False)
def fast_gelu(x: Floats, bias: Floats | None = None) -> View:
    return activations.gelu(_biased(x, bias), approximate="tanh")


@operator("com.microsoft::GemmFastGelu", public=False)
def gemm_fast_gelu(x: Floats, w: Floats, bias: Floats | None = None) -> View:
    return fast_gelu(gemm(x, w), bias)


@operator("com.microsoft::QuickGelu", public=False)
def quick_gelu(x: Floats, *, alpha: float = 1.702) -> View:
    return activations.swish(x, alpha=alpha)


@operator("com.microsoft::BiasSplitGelu", public=False)
def bias_split_gelu(x: Floats, bias: Floats) -> View:
    """The first half of each row of `x + bias`, times the GELU of the second."""
    if x.rank == 0 or not agree(x.shape[-1] % 2, 0):
        raise InvalidArgument(f"x has shape {x.shape}; expected rows of an even length")
    require_shape("bias", bias, x.shape[-1:], "one for each element of a row")
    half = x.shape[-1] // 2
    left, right = (add(x.narrow(-1, start, half), bias.narrow(0, start, half)) for start in (0, half))
    return mul(left, activations.gelu(right))


@operator("com.microsoft::BiasAdd", public=False)
def bias_add(x: Floats, bias: Floats, skip: Floats) -> View:
    require_shape("skip", skip, x.shape, "like x")
    return add(_biased(x, bias), skip)


@operator("com.microsoft::TransposeMatMul", public=False)
@operator("com.microsoft::FusedMatMul", public=False)
def fused_matmul(
    a: Floats,
    b: Floats,
    *,
    alpha: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
    trans_batch_a: bool = False,
    trans_batch_b: bool = False,
) -> View:
    """`alpha * a @ b`. For `trans_batch`, an operand's first axis moves behind its batch axes, first."""
    if (trans_batch_a or trans_batch_b) and not 2 < a.rank == b.rank:
        raise InvalidArgument(
            f"a has shape {a.shape} and b has shape {b.shape}; trans_batch needs one rank of 3 or more"
        )

    def arranged(x: View, moves_first: bool, swaps_last: bool) -> View:
        x = x.move(0, -2) if moves_first else x
        return x.move(-1, -2) if swaps_last and x.rank > 1 else x

    return multiply(arranged(a, trans_batch_a, trans_a), arranged(b, trans_batch_b, trans_b), a.dtype, alpha)


@operator("com.microsoft::FusedGemm", public=False)
def fused_gemm(
    a: Floats,
    b: Floats,
    c: Floats | None = None,
    *,
    activation: Activation = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
) -> View:
    y = gemm(
        a.insert(0) if a.rank == 1 else a, b, c, alpha=alpha, beta=beta, trans_a=trans_a, trans_b=trans_b
    )
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return _activated(y, activation, given)


@operator("com.microsoft::FusedConv", public=False)
def fused_conv(
    x: Floats,
    w: Floats,
    b: Floats | None = None,
    z: Floats | None = None,
    *,
    activation: Activation = "",
    activation_params: Coefficients = (),
    auto_pad: AutoPad = "NOTSET",
    dilations: PerAxis = 1,
    group: int = 1,
    kernel_shape: PerAxis | None = None,
    pads: PerAxis = 0,
    strides: PerAxis = 1,
) -> View:
    """The activation of `conv(x, w, b) + z`."""
    y = conv(
        x, w, b, strides=strides, pads=pads, dilations=dilations, group=group, auto_pad=auto_pad,
        kernel_shape=kernel_shape,
    )  # fmt: skip
    if z is not None:
        require_shape("z", z, y.shape, "like the result")
        y = add(y, z)
    if (names := _ACTIVATIONS[activation][1]) and len(activation_params) != len(names):
        raise InvalidArgument(
            f"activation_params is {list(activation_params)}; expected {' and '.join(names)}"
        )
    return _activated(y, activation, dict(zip(names, activation_params, strict=False)))

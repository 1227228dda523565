"""Convolution, pooling, resampling and matrix products."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, TypeAlias

from ...definitions.builder import elementwise, read, rounded
from ...definitions.families import convolution, linear, pooling, resizing, transposed_convolution
from ...definitions.families.windows import channels_first, in_layout, per_axis, slides
from ...definitions.parameters import Layout, require_length
from ...ir.dtypes import BOOL, FLOATS, NUMBERS
from ...ir.errors import InvalidArgument
from ...ir.expressions import select
from ...ir.views import View
from .registry import Images, Matrix, Ranked, Unsigned, Unsigneds, Vector, at_least, exactly, translation

InputLayout: TypeAlias = Literal["nchw", "nhwc"]
Matrices: TypeAlias = Annotated[View, Ranked(FLOATS, ranks=at_least(2))]
AnyImages: TypeAlias = Annotated[View, Ranked(NUMBERS, ranks=exactly(4))]

LAYOUTS: dict[str, Layout] = {"nchw": "NCHW", "nhwc": "NHWC"}


def _pads(padding: Sequence[int]) -> tuple[int, ...]:
    """In ONNX's order."""
    require_length("padding", padding, 4, "top, bottom, left and right")
    top, bottom, left, right = padding
    return top, left, bottom, right


@translation()
def matmul(a: Matrices, b: Matrices) -> View:
    """The matrix product. The axes before the last two broadcast."""
    return linear.matmul(a, b)


@translation()
def gemm(
    a: Matrix,
    b: Matrix,
    *,
    c: Annotated[View, Ranked(FLOATS, ranks=range(3))] | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    a_transpose: bool = False,
    b_transpose: bool = False,
) -> View:
    """`alpha * a @ b + beta * c`, with `a` or `b` transposed first if so asked."""
    return linear.gemm(a, b, c, alpha=alpha, beta=beta, trans_a=a_transpose, trans_b=b_transpose)


@translation()
def conv2d(
    input: Images,
    filter: Images,
    *,
    padding: Unsigneds = (0, 0, 0, 0),
    strides: Unsigneds = (1, 1),
    dilations: Unsigneds = (1, 1),
    groups: Unsigned = 1,
    input_layout: InputLayout = "nchw",
    filter_layout: Literal["oihw", "hwio", "ohwi", "ihwo"] = "oihw",
    bias: Vector | None = None,
) -> View:
    """The correlation of `input` with `filter`, plus `bias`. `padding` is top, bottom, left, right."""
    return convolution.conv(
        input, filter, bias, strides=strides, pads=_pads(padding), dilations=dilations, group=groups,
        layout=LAYOUTS[input_layout], weight_layout=filter_layout.upper(),
    )  # fmt: skip


@translation()
def conv_transpose2d(
    input: Images,
    filter: Images,
    *,
    padding: Unsigneds = (0, 0, 0, 0),
    strides: Unsigneds = (1, 1),
    dilations: Unsigneds = (1, 1),
    output_padding: Unsigneds = (0, 0),
    output_sizes: Unsigneds | None = None,
    groups: Unsigned = 1,
    input_layout: InputLayout = "nchw",
    filter_layout: Literal["iohw", "hwoi", "ohwi"] = "iohw",
    bias: Vector | None = None,
) -> View:
    """The transpose of `conv2d`. `output_sizes` replaces `output_padding`, and `padding` is kept."""

    def spread(extra: tuple[int, ...]) -> View:
        return transposed_convolution.conv_transpose(
            input, filter, bias, strides=strides, pads=_pads(padding), dilations=dilations, group=groups,
            output_padding=extra, layout=LAYOUTS[input_layout], weight_layout=filter_layout.upper(),
        )  # fmt: skip

    if output_sizes is None:
        return spread(output_padding)
    require_length("output_sizes", output_sizes, 2, "a height and a width")
    # Measured from the largest result, since without output padding the padding may crop all of it.
    spare = tuple(stride - 1 for stride in per_axis("strides", strides, 2, 1))
    most = channels_first(spread(spare), LAYOUTS[input_layout]).shape[2:]
    least = tuple(size - cells for size, cells in zip(most, spare, strict=True))
    extra = tuple(int(size - base) for size, base in zip(output_sizes, least, strict=True))
    if not all(0 <= cells < stride for cells, stride in zip(extra, strides, strict=True)):
        raise InvalidArgument(
            f"output_sizes is {list(output_sizes)}; expected {least}, plus less than a stride"
        )
    return spread(extra)


def _pooling(
    name: str, what: str, pool: Callable[..., Any], whole: Callable[[View], View], images: Any = Images
) -> None:
    def function(
        input: Images,
        *,
        window_dimensions: Unsigneds | None = None,
        padding: Unsigneds = (0, 0, 0, 0),
        strides: Unsigneds = (1, 1),
        dilations: Unsigneds = (1, 1),
        layout: InputLayout = "nchw",
        output_shape_rounding: Literal["floor", "ceil"] = "floor",
        output_sizes: Unsigneds | None = None,
    ) -> View:
        x = channels_first(input, LAYOUTS[layout])
        space = tuple(map(int, x.shape[2:]))
        window = per_axis(
            "window_dimensions", space if window_dimensions is None else window_dimensions, 2, 1
        )
        pads = floor = _pads(padding)
        # To round up is to pad the end by all but one cell of a stride. Unlike in ONNX, no window is dropped.
        ceil = (
            *floor[:2],
            *(end + s - 1 for end, s in zip(floor[2:], per_axis("strides", strides, 2, 1), strict=True)),
        )
        if output_sizes is not None:
            ways = [(*floor[:2], bottom[2], right[3]) for bottom in (floor, ceil) for right in (floor, ceil)]
            by_sizes = {}
            for way in reversed(ways):
                try:
                    found = slides(space, window, strides, dilations, way, "NOTSET")
                except InvalidArgument:
                    if way == ceil:  # otherwise it may be only rounding down that leaves no window
                        raise
                else:
                    by_sizes[tuple(s.outputs for s in found)] = way
            if output_sizes not in by_sizes:
                raise InvalidArgument(
                    f"output_sizes is {list(output_sizes)}; expected one of {sorted(by_sizes)}"
                )
            pads = by_sizes[output_sizes]
        elif output_shape_rounding == "ceil":
            pads = ceil
        if window == space and dilations == (1, 1) and not any(pads):
            return in_layout(whole(x), LAYOUTS[layout])
        geometry: dict[str, Any] = {
            "kernel_shape": window,
            "strides": strides,
            "dilations": dilations,
            "pads": pads,
        }
        y = pool(x, **geometry)
        if any(pads):
            is_real = pooling.max_pool(rounded(1, BOOL).broadcast([1, 1, *space]), **geometry)
            assert isinstance(is_real, View)
            y = (
                y
                if read(is_real).all()
                else elementwise(lambda y, is_real: select(is_real, y, 0), y, is_real)
            )
        return in_layout(y, LAYOUTS[layout])

    function.__name__, function.__annotations__["input"] = name, images
    function.__doc__ = f"""The {what} of each window, by default the whole image.

    One that is all padding gives 0. `padding` is top, bottom, left, right. `output_sizes` replaces
    `output_shape_rounding`.
    """
    translation()(function)


_pooling("average_pool2d", "mean", pooling.average_pool, pooling.global_average_pool)
_pooling("l2_pool2d", "2-norm", pooling.lp_pool, pooling.global_lp_pool)
_pooling("max_pool2d", "maximum", pooling.max_pool, pooling.global_max_pool, AnyImages)


@translation()
def resample2d(
    input: AnyImages,
    *,
    mode: Literal["nearest-neighbor", "linear"] = "nearest-neighbor",
    scales: resizing.Reals = (1.0, 1.0),
    sizes: Unsigneds | None = None,
    axes: Unsigneds = (2, 3),
) -> View:
    """Resized along two `axes`, with the centres of the pixels evenly spread. `sizes` replaces `scales`."""
    require_length("axes", axes, 2, "a height and a width")
    if sizes is None:
        scaled = resizing.resize(input, scales=scales, axes=axes)
        sizes = tuple(int(scaled.shape[axis]) for axis in axes)
    return resizing.resize(input, sizes=sizes, axes=axes, mode="linear" if mode == "linear" else "nearest")

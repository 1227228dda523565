{# The general product: a thread for each output, in any type. #}
# extends "kernel.wgsl"
# import "macros.wgsl" as m with context

# block functions
# include "left_operand.wgsl"
{{ m.define(result, "result") }}
# endblock

# block main
    {{ m.own_strip() }}
    let row = place_of_row(i{{ batch }});
    let right = {{ m.offset(1, count=batch) }} + i{{ batch + 1 }} * {{ m.step(1) }};
    var total0 = {{ wgsl.neutral("sum", dtype) }};
    for (var k = 0; k < p.depth; k++) {
        let depth = place_of_depth(k);
        var a = {{ wgsl.neutral("sum", dtype) }};
        if is_inside(row, depth) { a = {{ wgsl.type(dtype) }}(load0({{ m.offset(0, count=batch) }} + row.offset + depth.offset, 0, 1)[0]); }
        let b = load1(right + k * p.stride1_{{ batch }}, 0, 1)[0];
        let term = {{ wgsl.operation("mul", dtype, "a", "b") }};
        total0 = {{ wgsl.operation("add", dtype, "total0", "term") }};
    }
    {{ m.finish() }}
# endblock

{# The general product: a thread for each output, in any type. #}
% extends "kernel.cl"
% import "macros.cl" as m with context

% block functions
% include "left_operand.cl"
{{ cl.function(result, "result") }}
% endblock

% block main
    {{ m.own_strip() }}
    int matrix[RANK] = {0};
    EACH(axis, {{ batch }}) matrix[axis] = i[axis];
    const Spot row = spot_of_row(p, i[{{ batch }}]);
    const uint left = place0(p, matrix) + row.offset, right = place1(p, matrix) + i[{{ batch + 1 }}] * STEP1;
    {{ cl.type(dtype) }} total = 0;
    for (int k = 0; k < p.depth; k++) {
        const Spot depth = spot_of_depth(p, k);
        const Value0 a = is_inside(p, row, depth) ? read0(buffer0, left + depth.offset) : 0;
        const Value1 b = read1(buffer1, right + k * p.stride1_{{ batch }});
        total = {{ cl.fold("sum", dtype, "total", cl.operation("mul", dtype, "a", "b")) }};
    }
    {{ m.finish("total") }}
% endblock

{# A team of threads takes each row. They fold their shares of it, then each other's through workgroup memory. #}
# extends "kernel.wgsl"
# import "macros.wgsl" as m with context

# block functions
# for kind, term in folds
{{ wgsl.function(term, "term%d" % loop.index0) }}
{# NVIDIA's driver loses updates to an array of bool in workgroup memory. #}
alias Share{{ loop.index0 }} = {{ wgsl.wgsl_type(term[-1].dtype) | replace("bool", "u32") }};
var<workgroup> shares{{ loop.index0 }}: array<Share{{ loop.index0 }}, {{ THREADS }}>;
# endfor
{{ wgsl.function(result, "result") }}
# endblock

# block main
    # set last, teams = views[0].rank - 1, THREADS // team
    # set apart = teams if across else 1
    # set stride = team * lanes
    let member = local / {{ apart }}u % {{ team }}u;
    let row = workgroup * {{ teams }}u + local {{ "%% %du" % teams if across else "/ %du" % team }};
    let length = select(0, p.length, row < u32(p.rows));  // a team without a row must still meet the barriers
    {{ m.unravel("row", last) }}

    # for kind, term in folds
    # set n, dtype, op = loop.index0, term[-1].dtype, "add" if kind == "sum" else "max"
    var total{{ n }} = {{ wgsl.neutral(kind, dtype) }};
    // In runs, which keeps the rounding error of a long sum small.
    for (var start = i32(member) * {{ lanes }}; start < length; start += {{ 128 * stride }}) {
        var run = {{ wgsl.neutral(kind, dtype) }};
        for (var i{{ last }} = start; i{{ last }} < min(start + {{ 128 * stride }}, length); i{{ last }} += {{ stride }}) {
            let live = length - i{{ last }};
            {{ m.load_operands(term) }}
            # for lane in range(lanes)
            run = {{ wgsl.operation(op, dtype, "run", wgsl.call(term, "term%d" % n, lane)) }};
            # endfor
        }
        total{{ n }} = {{ wgsl.operation(op, dtype, "total%d" % n, "run") }};
    }
    # if team > 1
    # set T = wgsl.wgsl_type(dtype)
    shares{{ n }}[local] = Share{{ n }}(total{{ n }});
    workgroupBarrier();
    for (var half = {{ team // 2 }}u; half > 0u; half /= 2u) {
        if member < half {
            let other = {{ T }}(shares{{ n }}[local + half * {{ apart }}u]);
            total{{ n }} = {{ wgsl.operation(op, dtype, "total%d" % n, "other") }};
            shares{{ n }}[local] = Share{{ n }}(total{{ n }});
        }
        workgroupBarrier();
    }
    total{{ n }} = {{ T }}(shares{{ n }}[local - member * {{ apart }}u]);
    # endif
    # endfor

    # if spreads
    for (var i{{ last }} = i32(member) * {{ lanes }}; i{{ last }} < length; i{{ last }} += {{ stride }}) {
        let live = length - i{{ last }};
        {{ m.finish() }}
    }
    # else
    if member == 0u && row < u32(p.rows) {
        let i{{ last }} = 0;
        let live = 1;
        {{ m.finish() }}
    }
    # endif
# endblock

# extends "kernel.wgsl"
# import "macros.wgsl" as m with context

# block functions
{{ m.define(term, "term") }}
{{ m.define(result, "result") }}
# endblock

# block main
    # set dtype, rank = views[0].dtype, views[0].rank
    # set Strip = "array<%s, %d>" % (wgsl.type(dtype), lanes)
    {{ m.own_strip() }}
    let nothing = {{ Strip }}({{ ([wgsl.neutral(kind, dtype)] * lanes) | join(", ") }});
    var total = nothing;
    var earlier = nothing;  // the runs that are summed already
    var in_run = 0;
    var count = 0;
    var winner = -1;
    # for axis in range(rank) if axis not in sliding
    let x{{ axis }} = i{{ axis }};
    # endfor
    # for axis in sliding
    for (var tap{{ axis }} = 0; tap{{ axis }} < p.taps{{ axis }}; tap{{ axis }}++) {
        let x{{ axis }} = i{{ axis }} * p.stride{{ axis }} + tap{{ axis }} * p.dilation{{ axis }} - p.before{{ axis }};
    # endfor
        let inside = true{% for axis in sliding %} & (u32(x{{ axis }}) < u32(p.extent{{ axis }})){% endfor %};
        # if counts_padding
        count += i32(true{% for axis in sliding %} & (x{{ axis }} < p.extent{{ axis }} + p.after{{ axis }}){% endfor %});
        # else
        count += i32(inside);
        # endif
        var operand0 = nothing;
        if inside { operand0 = load0({{ m.offset(0, "x") }}, {{ m.step(0) }}, live); }
        # if weighted
        let tap = p.offset1{% for axis in sliding %} + tap{{ axis }} * p.stride1_{{ axis }}{% endfor %};
        let operand1 = load1(tap + i{{ rank - 1 }} * {{ m.step(1) }}, {{ m.step(1) }}, live);
        # endif
        # if kind == "argmax"
        let is_new_nan = is_nan(f32(operand0[0])) & !is_nan(f32(total[0]));
        if inside & ((winner < 0) | {{ wgsl.operation("less", dtype, "total[0]", "operand0[0]") }} | is_new_nan) {
            winner = 0{% for axis in range(rank) %} + x{{ axis }} * p.index{{ axis }}{% endfor %};
        }
        # endif
        let terms = {{ m.strip_of(term, "term") }};
        # for lane in range(lanes)
        total[{{ lane }}] = {{ wgsl.fold(kind, dtype, "total[%d]" % lane, "terms[%d]" % lane) }};
        # endfor
        # if run
        in_run++;
        if in_run == {{ run }} {
            earlier = array({% for lane in range(lanes) %}earlier[{{ lane }}] + total[{{ lane }}], {% endfor %});
            total = nothing;
            in_run = 0;
        }
        # endif
    {{ "}" * sliding | length }}
    {{ m.finish("long_from_i32(winner)" if kind == "argmax" else "earlier[LANE] + total[LANE]" if run else "total[LANE]") }}
# endblock

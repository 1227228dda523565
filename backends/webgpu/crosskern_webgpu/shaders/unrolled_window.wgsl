{#
A small window, in straight-line code, so that all of a thread's loads are under way at once. A thread computes
`height` outputs along the first sliding axis, and reads each of the input `lines` that they share only once.
#}
# extends "kernel.wgsl"
# import "macros.wgsl" as m with context

# set dtype, first, others = views[0].dtype, sliding[0], sliding[1:]
# set Strip = "array<%s, %d>" % (wgsl.type(dtype), lanes)
{# A maximum that keeps NaN is dear. A plain one and a sum of magnitudes, which is NaN if any is, cost less. #}
# set watches = kind == "max" and dtype.kind == "f"

# block functions
{{ wgsl.function(term, "term") }}
{{ m.define(result, "result") }}

fn nothing() -> {{ Strip }} { return array({{ ([wgsl.neutral(kind, dtype)] * lanes) | join(", ") }}); }

// Outside, it loads element 0 and drops it, which is cheaper than a branch.
fn element(at: i32, inside: bool) -> {{ Strip }} {
    let loaded = load0(select(0, at, inside), {{ m.step(0) }}, {{ lanes }});
    return array({% for lane in range(lanes) %}select(nothing()[0], loaded[{{ lane }}], inside), {% endfor %});
}

struct Total {
    values: {{ Strip }},
    magnitudes: {{ Strip }},
}

fn terms(operand0: {{ Strip }}{{ ", operand1: " + Strip if weighted }}) -> Total {
    let values = array({% for lane in range(lanes) %}{{ wgsl.call(term, "term", lane) }}, {% endfor %});
    return Total(values, values);
}

fn combine(a: Total, b: Total) -> Total {
    var both: Total;
    # for lane in range(lanes)
    # set a, b = "a.values[%d]" % lane, "b.values[%d]" % lane
    # if watches
    both.values[{{ lane }}] = max({{ a }}, {{ b }});
    both.magnitudes[{{ lane }}] = abs(a.magnitudes[{{ lane }}]) + abs(b.magnitudes[{{ lane }}]);
    # else
    both.values[{{ lane }}] = {{ wgsl.fold(kind, dtype, a, b) }};
    # endif
    # endfor
    return both;
}

fn outcome(value: {{ wgsl.type(dtype) }}, magnitude: {{ wgsl.type(dtype) }}) -> {{ wgsl.type(dtype) }} {
    return {{ "select(value, nan(), is_nan(magnitude))" if watches else "value" }};
}
# endblock

{# Folds `value` into the variable `name`, which the first one declares. #}
# macro fold(name, value, is_first)
    {{ "var %s = %s;" % (name, value) if is_first else "%s = combine(%s, %s);" % (name, name, value) }}
# endmacro

{# How many taps count along an axis, for the window that starts at `corner`. #}
# macro counted(axis, corner)
    {{- "(0" -}}
    {% for tap in range(taps[sliding.index(axis)]) -%}
    {% set x = "%s + %d * p.dilation%d" % (corner, tap, axis) -%}
    {{ " + i32(%s < p.extent%d + p.after%d)" % (x, axis, axis) if counts_padding else " + i32(u32(%s) < u32(p.extent%d))" % (x, axis) }}
    {%- endfor %})
{%- endmacro %}

# block main
    # set rank = views[0].rank
    {{ m.own_strip(first) }}
    # for axis in range(rank)
    # set position = "block * %d" % height if axis == first else "i%d" % axis
    let x{{ axis }} = {{ position }}{% if axis in sliding %} * p.stride{{ axis }} - p.before{{ axis }}{% endif %};
    # endfor
    let corner = {{ m.offset(0, "x") }};

    # for tap in other_taps
    # set n = loop.index0
    let shift{{ n }} = 0{% for axis in others %} + {{ tap[loop.index0] }} * p.dilation{{ axis }} * p.stride0_{{ axis }}{% endfor %};
    let inside{{ n }} = true
        {%- for axis in others %}{% if axis in bordered %} & (u32(x{{ axis }} + {{ tap[loop.index0] }} * p.dilation{{ axis }}) < u32(p.extent{{ axis }})){% endif %}{% endfor %};
    #   for first_tap in range(taps[0]) if weighted
    let weight{{ first_tap }}_{{ n }} = load1(
        p.offset1 + {{ first_tap }} * p.stride1_{{ first }} + i{{ rank - 1 }} * {{ m.step(1) }}
            {%- for axis in others %} + {{ tap[loop.index0] }} * p.stride1_{{ axis }}{% endfor %},
        {{ m.step(1) }},
        live,
    );
    #   endfor
    # endfor

    # for line, readers in lines
    let has_line{{ line }} = u32(x{{ first }} + {{ line }}) < u32(p.extent{{ first }});
    #   for n in range(other_taps | length)
    let at{{ line }}_{{ n }} = element(corner + {{ line }} * p.stride0_{{ first }} + shift{{ n }}, has_line{{ line }} & inside{{ n }});
    #     for output, tap in readers if weighted
    {{ fold("total%d" % output, "terms(at%d_%d, weight%d_%d)" % (line, n, tap, n), tap == 0 and n == 0) }}
    #     else
    {{ fold("line%d" % line, "terms(at%d_%d)" % (line, n), n == 0) }}
    #     endfor
    #   endfor
    #   for output, tap in readers if not weighted
    {{ fold("total%d" % output, "line%d" % line, tap == 0) }}
    #   endfor
    # endfor

    let others_count = 1{% for axis in others %} * {{ counted(axis, "x%d" % axis) }}{% endfor %};
    let outcomes = array(
        # for output in range(height)
        array({% for lane in range(lanes) %}outcome(total{{ output }}.values[{{ lane }}], total{{ output }}.magnitudes[{{ lane }}]), {% endfor %}),
        # endfor
    );
    # call m.each("output", height, result)
    let i{{ first }} = block * {{ height }} + output;
    let count = others_count * {{ counted(first, "x%d + output * p.stride%d" % (first, first)) }};
    if i{{ first }} < p.size{{ first }} {
        {{ m.finish("outcomes[output][LANE]") }}
    }
    # endcall
# endblock

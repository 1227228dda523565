{# Import with context. Coordinates are the variables i0, i1, ...; `live` is the number of lanes in range. #}

{# Sets the first `count` coordinates from a flat index over the output's axes, of which one may be in blocks. #}
# macro unravel(index, count, blocked=none)
    var rest = {{ index }};
    # for axis in range(count - 1, -1, -1)
    # set size = "u32(p.blocks)" if axis == blocked else "u32(p.size%d)" % axis
    let {{ "block" if axis == blocked else "i%d" % axis }} = i32(rest{{ " % " + size if axis }});
    rest /= {{ size }};
    # endfor
# endmacro

{# The coordinates of the strip of the output that has the number `thread`. #}
# macro strip(blocked=none)
    # set last = views[-1].rank - 1
    let i{{ last }} = i32(thread{% if last %} % u32(p.strips){% endif %}) * {{ lanes }};
    let live = p.size{{ last }} - i{{ last }};
    {{ unravel("thread / u32(p.strips)", last, blocked) }}
# endmacro

{# Gives this thread one strip of the output, or ends it. #}
# macro own_strip(blocked=none)
    let thread = workgroup * {{ THREADS }}u + local;
    if thread >= u32(p.threads) { return; }
    {{ strip(blocked) }}
# endmacro

{# Where view `n` is at the coordinates, or at the first `count` of them. #}
# macro offset(n, name="i", count=none)
    {{- "p.offset%d" % n }}
    {%- for axis in range(views[n].rank if count is none else count) %} + {{ name }}{{ axis }} * p.stride{{ n }}_{{ axis }}{% endfor -%}
{% endmacro %}

# macro step(n)
    {{- "p.stride%d_%d" % (n, views[n].rank - 1) -}}
{% endmacro %}

{# Loads the operands that a formula reads. #}
# macro load_operands(formula)
    # for n in wgsl.leaves(formula, "operand")
    let operand{{ n }} = load{{ n }}({{ offset(n) }}, {{ step(n) }}, live);
    # endfor
# endmacro

{#
The caller's body for each `name` below `count`. In a `compact` shader it is a loop, unless the body is only a
short `formula`. The bound is hidden, or the compiler would unroll it again.
#}
# macro each(name, count, formula=none)
    # if compact and count > 1 and (formula is none or wgsl.is_long(formula))
    for (var {{ name }} = 0; {{ name }} < i32(hidden({{ count }}u)); {{ name }}++) {
        {{ caller() }}
    }
    # else
    #   for turn in range(count)
    {
        const {{ name }} = {{ turn }}i;
        {{ caller() }}
    }
    #   endfor
    # endif
# endmacro

{# Defines the function `name`, and `name_of_strip` which calls it on each lane. #}
# macro define(formula, name)
{{ wgsl.function(formula, name) }}

fn {{ name }}_of_strip(
    # for op in "operand", "total"
    #   for n, dtype in wgsl.leaves(formula, op).items()
    {{ op }}{{ n }}: array<{{ wgsl.type(dtype) }}, {{ lanes }}>,
    #   endfor
    # endfor
    {{ "count: i32" if wgsl.leaves(formula, "count") }}
) -> array<{{ wgsl.type(formula[-1].dtype) }}, {{ lanes }}> {
    var values: array<{{ wgsl.type(formula[-1].dtype) }}, {{ lanes }}>;
    {% call each("lane", lanes, formula) %}values[lane] = {{ wgsl.call(formula, name, "lane", "total{}[lane]") }};{% endcall %}
    return values;
}
# endmacro

{# A formula's lanes, from the loaded operands. In `total`, LANE stands for the lane and {} for the total's number. #}
# macro strip_of(formula, name, total="total{}")
    {{ name }}_of_strip(
        {% for n in wgsl.leaves(formula, "operand") %}operand{{ n }}, {% endfor %}
        # for n in wgsl.leaves(formula, "total")
        array({% for lane in range(lanes) %}{{ total.replace("LANE", lane | string).format(n) }}, {% endfor %}),
        # endfor
        {{ "count" if wgsl.leaves(formula, "count") }}
    )
# endmacro

{# Computes `result` and stores it. #}
# macro finish(total="total{}")
    # set out = views | length - 1
    {{ load_operands(result) }}
    store({{ offset(out) }}, {{ step(out) }}, live, {{ strip_of(result, "result", total) }});
# endmacro

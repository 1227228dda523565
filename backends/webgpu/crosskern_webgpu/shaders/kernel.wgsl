// What every kernel has: the uniform `p`, a binding per view, and `load0`, `load1`, ... and `store`.
// These move one element per lane, from `at` on, `step` apart. Lanes from `count` on are not stored.
// 8- and 16-bit elements lie packed in words, as they do on the host.

# include "floats.wgsl"
# include "integers.wgsl"

struct Parameters {
    # for name in parameters
    {{ name }}: i32,
    # endfor
    first_workgroup: u32,  // of this part of the dispatch
}
@group(0) @binding(0) var<uniform> p: Parameters;

# macro decoded(view, word, shift)
    {%- set bits = 8 * view.dtype.itemsize -%}
    {%- if view.dtype.kind == "f" %}from_half({{ word }} >> {{ shift }})
    {%- elif view.dtype.kind == "b" %}extractBits({{ word }}, {{ shift }}, 8u) != 0u
    {%- else %}extractBits({{ wgsl.type(view.dtype) }}({{ word }}), {{ shift }}, {{ bits }}u){% endif -%}
{% endmacro %}

# macro encoded(view, value)
    {%- if view.dtype.kind == "f" %}to_halves({{ value }}, 0.0)
    {%- else %}extractBits(u32({{ value }}), 0u, {{ 8 * view.dtype.itemsize }}u){% endif -%}
{% endmacro %}

# for view in views
# set n, T, width = loop.index0, wgsl.type(view.dtype), view.dtype.itemsize
# set is_vector, is_packed, per_word = view.pattern == "vector", width < 4, 4 // width
# if is_vector
#   set Stored = {1: "u32", 2: "vec2<u32>", 4: "vec4<%s>" % T}[width]
# elif loop.last and (is_packed or atomic is defined)
#   set Stored = "atomic<u32>" if is_packed else "atomic<%s>" % T
# else
#   set Stored = "u32" if is_packed else T
# endif
@group(0) @binding({{ n + 1 }}) var<storage, {{ "read_write" if loop.last else "read" }}> buffer{{ n }}: array<{{ Stored }}>;

# if not loop.last
fn load{{ n }}(at: i32, step: i32, count: i32) -> array<{{ T }}, {{ lanes }}> {
    # if is_vector
    let quad = buffer{{ n }}[u32(at) / 4u];
    # endif
    # for lane in range(lanes)
    #   if is_vector and is_packed
    let lane{{ lane }} = {{ decoded(view, "quad[%d]" % (lane // 2) if width == 2 else "quad", "%du" % (lane * 8 * width % 32)) }};
    #   elif is_vector
    let lane{{ lane }} = quad[{{ lane }}];
    #   elif view.pattern == "repeat" and lane
    let lane{{ lane }} = lane0;
    #   else
    let at{{ lane }} = u32(at{% if lane %} + step * min({{ lane }}, count - 1){% endif %});
    #     if is_packed
    let lane{{ lane }} = {{ decoded(view, "buffer%d[at%d / %du]" % (n, lane, per_word), "(at%d %% %du * %du)" % (lane, per_word, 8 * width)) }};
    #     else
    let lane{{ lane }} = buffer{{ n }}[at{{ lane }}];
    #     endif
    #   endif
    # endfor
    return array({% for lane in range(lanes) %}lane{{ lane }}, {% endfor %});
}
# elif atomic is not defined
fn store(at: i32, step: i32, count: i32, values: array<{{ T }}, {{ lanes }}>) {
    # if is_vector and view.dtype.kind == "f" and is_packed
    buffer{{ n }}[u32(at) / 4u] = vec2(to_halves(values[0], values[1]), to_halves(values[2], values[3]));
    # elif is_vector and is_packed
    buffer{{ n }}[u32(at) / 4u] = {{ Stored }}(
        # for word in range(width)
        0u{% for part in range(per_word) %} | ({{ encoded(view, "values[%d]" % (word * per_word + part)) }} << {{ part * 8 * width }}u){% endfor %},
        # endfor
    );
    # elif is_vector
    buffer{{ n }}[u32(at) / 4u] = vec4(values[0], values[1], values[2], values[3]);
    # else
    #   for lane in range(lanes)
    if {{ "count > %d" % lane if lane else "true" }} {
        let here = u32(at + step * {{ lane }});
        # if is_packed
        // Other threads own the rest of the word.
        let shift = here % {{ per_word }}u * {{ 8 * width }}u;
        atomicAnd(&buffer{{ n }}[here / {{ per_word }}u], ~({{ 256 ** width - 1 }}u << shift));
        atomicOr(&buffer{{ n }}[here / {{ per_word }}u], {{ encoded(view, "values[%d]" % lane) }} << shift);
        # else
        buffer{{ n }}[here] = values[{{ lane }}];
        # endif
    }
    #   endfor
    # endif
}
# endif
# endfor

# if faults
@group(0) @binding({{ views | length + 1 }}) var<storage, read_write> first_fault: atomic<u32>;
fn fault() { atomicMax(&first_fault, ~u32(p.number)); }

// An index as an i32. One that does not fit is out of any range.
fn narrowed(index: {{ wgsl.type(views[-2].dtype) }}) -> i32 {
    # if views[-2].dtype.itemsize == 8
    return select(0x7fffffff, i32(index.x), equal_long(index, long_from_i32(i32(index.x))));
    # else
    return index;
    # endif
}
# endif

# block functions
# endblock

@compute @workgroup_size({{ THREADS }})
fn main(
    @builtin(workgroup_id) grid_position: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    @builtin(local_invocation_index) local: u32,
) {
    let workgroup = p.first_workgroup + grid_position.y * grid.x + grid_position.x;
    # block main
    # endblock
}

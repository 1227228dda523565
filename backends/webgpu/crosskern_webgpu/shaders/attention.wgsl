{#
A thread keeps one query, and the running softmax and output for its slice of the keys. A tile of keys and
values at a time comes into workgroup memory. At the end, the slices of each query are put together.
#}
# extends "kernel.wgsl"
# import "macros.wgsl" as m with context

# set batch, values, out = views[0].rank - 2, views | length - 2, views | length - 1
# set tile = slices * keys
# set depths, widths = range(depth_quads), range(width_quads)

# block functions
{{ wgsl.function(score, "score") }}

var<workgroup> key_tile: array<vec4<f32>, {{ tile * depth_quads }}>;
var<workgroup> value_tile: array<vec4<f32>, {{ [tile, queries] | max * width_quads }}>;  // at the end, a slice's output

// exp(x - peak), where a peak of -inf means that no key has counted yet. A NaN in x comes through.
fn weight(x: f32, peak: f32) -> f32 { return exp_f32(x - select(peak, 0.0, equal_f32(peak, -infinity()))); }
# endblock

# macro stage(name, view, quads)
    for (var quad = i32(local); quad < {{ tile * quads }}; quad += {{ THREADS }}) {
        let key = first + quad / {{ quads }};
        let at = {{ m.offset(view, count=batch) }} + min(key, p.keys - 1) * p.stride{{ view }}_{{ batch }} + quad % {{ quads }} * 4;
        {{ name }}[quad] = select(vec4(0.0), as_vector(load{{ view }}(at, 1, 4)), key < p.keys);
    }
# endmacro

# block main
    if workgroup >= u32(p.workgroups) { return; }
    {{ m.unravel("workgroup / u32(p.blocks)", batch) }}
    let seat = i32(local % {{ queries }}u);
    let slice = i32(local / {{ queries }}u);
    let row = i32(workgroup % u32(p.blocks)) * {{ queries }} + seat;
    let i{{ batch }} = min(row, p.size{{ batch }} - 1);
    # for d in depths
    let query{{ d }} = as_vector(load0({{ m.offset(0, count=batch + 1) }} + {{ 4 * d }}, 1, 4));
    # endfor
    var peak = -infinity();
    var mass = 0.0;
    # for w in widths
    var mixed{{ w }} = vec4(0.0);
    # endfor

    for (var first = 0; first < p.keys; first += {{ tile }}) {
        {{ stage("key_tile", 1, depth_quads) }}
        {{ stage("value_tile", values, width_quads) }}
        workgroupBarrier();

        let earlier = peak;
        var scores: array<f32, {{ keys }}>;
        # call m.each("group", keys // 4)
        let own = slice * {{ keys }} + 4 * group;
        let i{{ batch + 1 }} = select(0, first + own, first + own < p.keys);
        let live = p.keys - i{{ batch + 1 }};
        {{ m.load_operands(score) }}
        #   call m.each("lane", 4)
        var products = vec4(0.0);
        #     for d in depths
        products = fma(query{{ d }}, key_tile[(own + lane) * {{ depth_quads }} + {{ d }}], products);
        #     endfor
        let total0 = (products.x + products.y) + (products.z + products.w);
        var found = select(-infinity(), {{ wgsl.call(score, "score", "lane") }}, first + own + lane < p.keys);
        #     if zeroed == "nan"
        // Only the mass is spoilt, so a NaN in the output is from a value.
        let spoils = !less_f32(found, infinity());
        mass = select(mass, nan(), spoils);
        found = select(found, -infinity(), spoils);
        #     endif
        scores[4 * group + lane] = found;
        peak = max(peak, found);
        #   endcall
        # endcall

        let fade = weight(earlier, peak);
        mass *= fade;
        # for w in widths
        mixed{{ w }} *= fade;
        # endfor
        # call m.each("key", keys)
        let share = weight(scores[key], peak);
        mass += share;
        #   for w in widths
        mixed{{ w }} = fma(vec4(share), value_tile[(slice * {{ keys }} + key) * {{ width_quads }} + {{ w }}], mixed{{ w }});
        #   endfor
        # endcall
        workgroupBarrier();
    }

    var output = array({% for w in widths %}mixed{{ w }}, {% endfor %});
    for (var other = 1; other < i32({{ "hidden(%du)" % slices if compact else slices }}); other++) {
        if slice == other {
            key_tile[seat] = vec4(peak, mass, 0.0, 0.0);
            {% call m.each("w", width_quads) %}value_tile[w * {{ queries }} + seat] = output[w];{% endcall %}
        }
        workgroupBarrier();
        if slice == 0 {
            let theirs = key_tile[seat];
            let both = max(peak, theirs.x);
            let fades = vec2(weight(peak, both), weight(theirs.x, both));
            peak = both;
            mass = mass * fades.x + theirs.y * fades.y;
            # call m.each("w", width_quads)
            output[w] = output[w] * fades.x + value_tile[w * {{ queries }} + seat] * fades.y;
            # endcall
        }
        workgroupBarrier();
    }
    if slice == 0 && row < p.size{{ batch }} {
        # if zeroed == "none"
        let is_zero = p.keys == 0;
        # else
        let is_zero = magnitude_bits(mass) == 0u{{ " || is_nan(mass)" if zeroed == "nan" else "" }};
        # endif
        let scale = select(1.0 / mass, 0.0, is_zero);
        # call m.each("w", width_quads)
        let quad = output[w] * scale;
        store({{ m.offset(out, count=batch + 1) }} + 4 * w, 1, 4, array(quad.x, quad.y, quad.z, quad.w));
        # endcall
    }
# endblock

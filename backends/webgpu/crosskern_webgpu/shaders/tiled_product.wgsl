{#
The tiled product. Each step brings `tile.depth` columns of the left operand and as many rows of the right
into workgroup memory, in quads. Each thread multiplies its share of those into named registers, while its
loads for the next step are under way.
#}
# extends "kernel.wgsl"
# import "macros.wgsl" as m with context

# set T = wgsl.type(dtype)
# set deep, wide = tile.depth // 4, tile.columns // 4
# set down, across = tile.rows // tile.thread_rows, tile.columns // tile.thread_columns
# set transposes = tile.slices == 1
# set left_quads, right_quads = tile.pitch * tile.depth if transposes else deep * tile.rows, tile.depth * wide
# set left_loads, right_loads = range(deep * tile.rows // THREADS), range(right_quads // THREADS)
# set rows, quads = range(tile.thread_rows), range(tile.thread_columns // 4)

# block functions
# include "left_operand.wgsl"
{{ m.define(result, "result") }}

# if transposes
// The left operand as [stage][depth][row], in scalars since different threads store a quad's parts.
var<workgroup> lefts: array<{{ T }}, {{ 4 * tile.stages * left_quads }}>;
// The right operand as [stage][depth][column / 4].
var<workgroup> tiles: array<vec4<{{ T }}>, {{ tile.stages * right_quads }}>;
# else
// The right operand as [depth][column / 4], then the left as [depth / 4][row]. At the end, the slices' sums.
var<workgroup> tiles: array<vec4<{{ T }}>, {{ tile.shared_quads }}>;
# endif

// A quad as it is fetched. Halves and bytes are unpacked only when they are stored, or the unpacking would wait
// for the load that should be under way during the multiplications.
# for side in 0, 1
# if views[side].pattern == "vector" and views[side].dtype.name == "float16"
alias Quad{{ side }} = vec2<u32>;
fn fetch{{ side }}(at: i32, count: i32) -> Quad{{ side }} { return buffer{{ side }}[u32(at) / 4u]; }
fn unpack{{ side }}(quad: Quad{{ side }}) -> vec4<f32> { return vec4(unpack2x16float(quad.x), unpack2x16float(quad.y)); }
# elif views[side].pattern == "vector" and views[side].dtype.itemsize == 1
alias Quad{{ side }} = u32;
fn fetch{{ side }}(at: i32, count: i32) -> Quad{{ side }} { return buffer{{ side }}[u32(at) / 4u]; }
fn unpack{{ side }}(quad: Quad{{ side }}) -> vec4<{{ T }}> {
    let bytes = vec4({{ wgsl.type(views[side].dtype) }}(quad)) << vec4(24u, 16u, 8u, 0u);
    return vec4<{{ T }}>(bytes >> vec4(24u));
}
# else
alias Quad{{ side }} = vec4<{{ T }}>;
fn fetch{{ side }}(at: i32, count: i32) -> Quad{{ side }} {
    let lanes = load{{ side }}(at, {{ m.step(side) }}, count);
    let quad = Quad{{ side }}(vec4(lanes[0], lanes[1], lanes[2], lanes[3]));
    return {{ "quad" if views[side].pattern == "vector" else "select(vec4<%s>(), quad, vec4(0, 1, 2, 3) < vec4(count))" % T }};
}
fn unpack{{ side }}(quad: Quad{{ side }}) -> vec4<{{ T }}> { return quad; }
# endif
# endfor

fn left_quad(start: i32, row: Place, depth: Place, k: i32) -> Quad0 {
    var zero: Quad0;  // for Direct3D, naga defines `Quad0()` anew for each name of a type, which FXC refuses
    if !((k < p.depth) & is_inside(row, depth)) { return zero; }
    return fetch0(start + row.offset + depth.offset, p.depth - k);
}

fn right_quad(start: i32, k: i32, column: i32) -> Quad1 {
    var zero: Quad1;
    if (k >= p.depth) | (column >= p.columns) { return zero; }
    return fetch1(start + k * p.stride1_{{ batch }} + column * {{ m.step(1) }}, p.columns - column);
}

fn finish({% for axis in range(batch + 2) %}i{{ axis }}: i32, {% endfor %}total: vec4<{{ T }}>) {
    let live = p.columns - i{{ batch + 1 }};
    if (i{{ batch }} >= p.rows) | (live <= 0) { return; }
    {{ m.finish("total[LANE]") }}
}
# endblock

# macro own_row(r)
{{- "y * 4u + {0} / 4u * {1}u + {0} % 4u".format(r, 4 * down) if transposes else "y + {} * {}u".format(r, down) -}}
{% endmacro %}

{# One unit of depth: this thread's `element` of each of its rows, times its quads of the right operand's `line`. #}
# macro multiply(element, line)
    # for q in quads
    let b{{ q }} = tiles[{{ line }} + x + {{ q * across }}u];
    # endfor
    # for r in rows
    #   for q in quads
    #     if dtype.kind == "f"
    sum{{ r }}_{{ q }} = fma(vec4({{ element.format(r) }}), b{{ q }}, sum{{ r }}_{{ q }});
    #     else
    sum{{ r }}_{{ q }} += {{ element.format(r) }} * b{{ q }};
    #     endif
    #   endfor
    # endfor
# endmacro

# macro fetch(step)
    {
        let k = {{ step }} + i32(local % {{ deep }}u) * 4;
        let depth = place_of_depth(k);
        # for n in left_loads
        next_left{{ n }} = left_quad(left_start, row{{ n }}, depth, k);
        # endfor
        # for n in right_loads
        next_right{{ n }} = right_quad(right_start, {{ step }} + i32(local / {{ wide }}u) + {{ n * THREADS // wide }}, left + i32(local % {{ wide }}u) * 4);
        # endfor
    }
# endmacro

# block main
    let tiles_across = (u32(p.columns) + {{ tile.columns - 1 }}u) / {{ tile.columns }}u;
    let tiles_down = (u32(p.rows) + {{ tile.rows - 1 }}u) / {{ tile.rows }}u;
    let matrix = workgroup / (tiles_across * tiles_down);
    if matrix >= u32(p.batches) { return; }
    {{ m.unravel("matrix", batch) }}
    let top = i32(workgroup / tiles_across % tiles_down) * {{ tile.rows }};
    let left = i32(workgroup % tiles_across) * {{ tile.columns }};
    let left_start = {{ m.offset(0, count=batch) }};
    let right_start = {{ m.offset(1, count=batch) }};

    # for n in left_loads
    let row{{ n }} = place_of_row(min(top + i32(local / {{ deep }}u) + {{ n * THREADS // deep }}, p.rows - 1));
    var next_left{{ n }}: Quad0;
    # endfor
    # for n in right_loads
    var next_right{{ n }}: Quad1;
    # endfor
    # for r in rows
    #   for q in quads
    var sum{{ r }}_{{ q }} = vec4<{{ T }}>();
    #   endfor
    # endfor

    // A thread's rows and quads are interleaved with its neighbours', so that they read different banks.
    // Any 32 neighbours are at most 8 across, which lets them share more of their reads.
    # set near = [across, 8] | min
    let x = local % {{ near }}u + local / 32u % {{ across // near }}u * {{ near }}u;
    let y = (local % 32u / {{ near }}u + local / {{ 32 * across // near }}u * {{ 32 // near }}u) % {{ down }}u;
    let slice = local / {{ across * down }}u;
    {{ fetch(0) }}
    var stage = 0u;
    for (var step = 0; step < p.depth; step += {{ tile.depth }}) {
        let left_stage = stage * {{ 4 * left_quads }}u;
        let right_stage = stage * {{ right_quads }}u;
        # for n in left_loads
        #   set row = "local / %du + %du" % (deep, n * THREADS // deep)
        #   for lane in range(4) if transposes
        lefts[left_stage + (local % {{ deep }}u * 4u + {{ lane }}u) * {{ 4 * tile.pitch }}u + {{ row }}] = unpack0(next_left{{ n }})[{{ lane }}];
        #   else
        tiles[{{ right_quads }}u + local % {{ deep }}u * {{ tile.rows }}u + {{ row }}] = unpack0(next_left{{ n }});
        #   endfor
        # endfor
        # for n in right_loads
        tiles[right_stage + local + {{ n * THREADS }}u] = unpack1(next_right{{ n }});
        # endfor
        workgroupBarrier();
        {{ fetch("step + %d" % tile.depth) }}

        # if transposes
        #   call m.each("k", tile.depth)
        #     for r in rows
        let a{{ r }} = lefts[left_stage + u32(k) * {{ 4 * tile.pitch }}u + {{ own_row(r) }}];
        #     endfor
        {{ multiply("a{}", "right_stage + u32(k) * %du" % wide) }}
        #   endcall
        # else
        #   call m.each("part", deep // tile.slices)
        let k = slice + u32(part) * {{ tile.slices }}u;
        #     for r in rows
        let a{{ r }} = tiles[{{ right_quads }}u + k * {{ tile.rows }}u + {{ own_row(r) }}];
        #     endfor
        #     for lane in range(4)
        { {{ multiply("a{}[%d]" % lane, "(k * 4u + %du) * %du" % (lane, wide)) }} }
        #     endfor
        #   endcall
        # endif
        {{ "stage ^= 1u;" if tile.stages == 2 else "workgroupBarrier();" }}
    }

    # if tile.slices == 1
    let sums = array({% for r in rows %}{% for q in quads %}sum{{ r }}_{{ q }}, {% endfor %}{% endfor %});
    #   call m.each("n", rows | length * quads | length)
    let row = top + i32({{ own_row("u32(n / %d)" % quads | length) }});
    finish({% for axis in range(batch) %}i{{ axis }}, {% endfor %}row, left + (i32(x) + n % {{ quads | length }} * {{ across }}) * 4, sums[n]);
    #   endcall
    # else
    #   for r in rows
    #     for q in quads
    tiles[(slice * {{ tile.rows }}u + {{ own_row(r) }}) * {{ wide }}u + x + {{ q * across }}u] = sum{{ r }}_{{ q }};
    #     endfor
    #   endfor
    workgroupBarrier();
    for (var quad = local; quad < {{ tile.rows * wide }}u; quad += {{ THREADS }}u) {
        var total = tiles[quad];
        {% call m.each("other", tile.slices - 1) %}total += tiles[quad + u32(other + 1) * {{ tile.rows * wide }}u];{% endcall %}
        finish({% for axis in range(batch) %}i{{ axis }}, {% endfor %}top + i32(quad / {{ wide }}u), left + i32(quad % {{ wide }}u) * 4, total);
    }
    # endif
# endblock

{#
The tiled product. Each step brings `tile.depth` columns of the left operand and as many rows of the right
into workgroup memory, in quads. Each thread multiplies its share of those into named registers, while its
loads for the next step are under way.
#}
# extends "kernel.wgsl"
# import "macros.wgsl" as m with context

# set deep, wide = tile.depth // 4, tile.columns // 4
# set down, across = tile.rows // tile.thread_rows, tile.columns // tile.thread_columns
# set left_quads, right_quads = deep * tile.rows, tile.depth * wide
# set left_loads, right_loads = range(left_quads // THREADS), range(right_quads // THREADS)
# set rows, quads = range(tile.thread_rows), range(tile.thread_columns // 4)

# block functions
# include "left_operand.wgsl"
{{ wgsl.function(result, "result") }}

// The left operand as [depth / 4][row], then the right as [depth][column / 4]. At the end, the slices' sums.
var<workgroup> tiles: array<vec4<f32>, {{ [left_quads + right_quads, tile.slices * tile.rows * wide if tile.slices > 1 else 0] | max }}>;

fn as_vector(lanes: array<f32, 4>) -> vec4<f32> { return vec4(lanes[0], lanes[1], lanes[2], lanes[3]); }

fn left_quad(start: i32, row: Place, depth: Place, k: i32) -> vec4<f32> {
    if !((k < p.depth) & is_inside(row, depth)) { return vec4(0.0); }
    let quad = as_vector(load0(start + row.offset + depth.offset, {{ m.step(0) }}, p.depth - k));
    # if views[0].pattern == "vector"
    return quad;
    # else
    return select(vec4(0.0), quad, vec4(0, 1, 2, 3) < vec4(p.depth - k));
    # endif
}

fn right_quad(start: i32, k: i32, column: i32) -> vec4<f32> {
    if (k >= p.depth) | (column >= p.columns) { return vec4(0.0); }
    return as_vector(load1(start + k * p.stride1_{{ batch }} + column * {{ m.step(1) }}, {{ m.step(1) }}, p.columns - column));
}

fn finish({% for axis in range(batch + 2) %}i{{ axis }}: i32, {% endfor %}total: vec4<f32>) {
    let live = p.columns - i{{ batch + 1 }};
    if (i{{ batch }} >= p.rows) | (live <= 0) { return; }
    {{ m.finish("total[LANE]") }}
}
# endblock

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
    var next_left{{ n }}: vec4<f32>;
    # endfor
    # for n in right_loads
    var next_right{{ n }}: vec4<f32>;
    # endfor
    # for r in rows
    #   for q in quads
    var sum{{ r }}_{{ q }} = vec4(0.0);
    #   endfor
    # endfor

    // A thread's rows and quads are interleaved with its neighbours', so that they read different banks.
    let x = local % {{ across }}u;
    let y = local / {{ across }}u % {{ down }}u;
    let slice = local / {{ across * down }}u;
    {{ fetch(0) }}
    for (var step = 0; step < p.depth; step += {{ tile.depth }}) {
        # for n in left_loads
        tiles[local % {{ deep }}u * {{ tile.rows }}u + local / {{ deep }}u + {{ n * THREADS // deep }}u] = next_left{{ n }};
        # endfor
        # for n in right_loads
        tiles[local + {{ left_quads + n * THREADS }}u] = next_right{{ n }};
        # endfor
        workgroupBarrier();
        {{ fetch("step + %d" % tile.depth) }}
        # for part in range(0, deep, tile.slices)
        {
            let k = slice + {{ part }}u;
            # for r in rows
            let a{{ r }} = tiles[k * {{ tile.rows }}u + y + {{ r * down }}u];
            # endfor
            # for lane in range(4)
            #   for q in quads
            let b{{ lane }}_{{ q }} = tiles[k * {{ 4 * wide }}u + x + {{ left_quads + lane * wide + q * across }}u];
            #     for r in rows
            sum{{ r }}_{{ q }} = fma(vec4(a{{ r }}[{{ lane }}]), b{{ lane }}_{{ q }}, sum{{ r }}_{{ q }});
            #     endfor
            #   endfor
            # endfor
        }
        # endfor
        workgroupBarrier();
    }

    # for r in rows
    #   for q in quads
    #     if tile.slices == 1
    finish({% for axis in range(batch) %}i{{ axis }}, {% endfor %}top + i32(y) + {{ r * down }}, left + (i32(x) + {{ q * across }}) * 4, sum{{ r }}_{{ q }});
    #     else
    tiles[(slice * {{ tile.rows }}u + y + {{ r * down }}u) * {{ wide }}u + x + {{ q * across }}u] = sum{{ r }}_{{ q }};
    #     endif
    #   endfor
    # endfor
    # if tile.slices > 1
    workgroupBarrier();
    for (var quad = local; quad < {{ tile.rows * wide }}u; quad += {{ THREADS }}u) {
        let total = tiles[quad]{% for s in range(1, tile.slices) %} + tiles[quad + {{ s * tile.rows * wide }}u]{% endfor %};
        finish({% for axis in range(batch) %}i{{ axis }}, {% endfor %}top + i32(quad / {{ wide }}u), left + i32(quad % {{ wide }}u) * 4, total);
    }
    # endif
# endblock

{# A square tile goes through workgroup memory: it is read down its columns, and written along its rows. #}
# extends "kernel.wgsl"
# import "macros.wgsl" as m with context

# block functions
{{ m.define(result, "result") }}

// One more than `side` wide, so that a column spreads over all the banks.
var<workgroup> tile: array<array<{{ wgsl.shared_type(views[1].dtype) }}, {{ side + 1 }}>, {{ side }}>;
# endblock

# block main
    # set row, column = views[0].rank - 2, views[0].rank - 1
    if workgroup >= u32(p.tiles) { return; }
    let left = i32(workgroup % u32(p.across)) * {{ side }};
    let top = i32(workgroup / u32(p.across) % u32(p.down)) * {{ side }};
    {{ m.unravel("workgroup / u32(p.across) / u32(p.down)", row) }}
    let near = i32(local % {{ side }}u);
    let far = i32(local / {{ side }}u);
    let live = 1;
    # set apart = THREADS // side
    # call m.each("turn", side // apart, result)
    let i{{ row }} = min(top + near, p.size{{ row }} - 1);
    let i{{ column }} = min(left + far + turn * {{ apart }}, p.size{{ column }} - 1);
    {{ m.load_operands(result) }}
    tile[near][far + turn * {{ apart }}] = {{ wgsl.shared_type(views[1].dtype) }}({{ m.strip_of(result, "result") }}[0]);
    # endcall
    workgroupBarrier();
    # for turn in range(0, side, apart)
    {
        let i{{ row }} = top + far + {{ turn }};
        let i{{ column }} = left + near;
        if (i{{ row }} < p.size{{ row }}) & (i{{ column }} < p.size{{ column }}) {
            store({{ m.offset(1) }}, 0, 1, array({{ wgsl.type(views[1].dtype) }}(tile[far + {{ turn }}][near])));
        }
    }
    # endfor
# endblock

{# A thread takes `turns` strips, a workgroup apart, and loads them all before it stores any. #}
# extends "kernel.wgsl"
# import "macros.wgsl" as m with context
# set out = views | length - 1

# block functions
{{ m.define(result, "result") }}

struct Strip {
    at: i32,
    live: i32,
    values: array<{{ wgsl.type(views[-1].dtype) }}, {{ lanes }}>,
}

fn compute(thread: u32) -> Strip {
    {{ m.strip() }}
    {{ m.load_operands(result) }}
    return Strip({{ m.offset(out) }}, live, {{ m.strip_of(result, "result") }});
}
# endblock

# macro store(thread, strip)
    if {{ thread }} < u32(p.threads) { store({{ strip }}.at, {{ m.step(out) }}, {{ strip }}.live, {{ strip }}.values); }
# endmacro

# block main
    let first = workgroup * {{ turns * THREADS }}u + local;
    # if compact and wgsl.is_long(result)
    #   call m.each("turn", turns)
    let thread = first + u32(turn) * {{ THREADS }}u;
    let strip = compute(min(thread, u32(p.threads) - 1u));
    {{ store("thread", "strip") }}
    #   endcall
    # else
    #   for turn in range(turns)
    let thread{{ turn }} = first + {{ turn * THREADS }}u;
    let strip{{ turn }} = compute(min(thread{{ turn }}, u32(p.threads) - 1u));
    #   endfor
    #   for turn in range(turns)
    {{ store("thread%d" % turn, "strip%d" % turn) }}
    #   endfor
    # endif
# endblock

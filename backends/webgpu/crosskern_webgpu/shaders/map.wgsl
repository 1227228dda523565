{# A thread takes `turns` strips, a workgroup apart, and loads them all before it stores any. #}
# extends "kernel.wgsl"
# import "macros.wgsl" as m with context
# set out = views | length - 1

# block functions
{{ wgsl.function(result, "result") }}

struct Strip {
    at: i32,
    live: i32,
    values: array<{{ wgsl.type(views[-1].dtype) }}, {{ lanes }}>,
}

fn compute(thread: u32) -> Strip {
    {{ m.strip() }}
    {{ m.load_operands(result) }}
    return Strip({{ m.offset(out) }}, live, {{ m.results() }});
}
# endblock

# block main
    # for turn in range(turns)
    let thread{{ turn }} = (workgroup * {{ turns }}u + {{ turn }}u) * {{ THREADS }}u + local;
    let strip{{ turn }} = compute(min(thread{{ turn }}, u32(p.threads) - 1u));
    # endfor
    # for turn in range(turns)
    if thread{{ turn }} < u32(p.threads) {
        store(strip{{ turn }}.at, {{ m.step(out) }}, strip{{ turn }}.live, strip{{ turn }}.values);
    }
    # endfor
# endblock

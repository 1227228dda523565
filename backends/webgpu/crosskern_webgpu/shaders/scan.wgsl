{# A thread takes one chunk of one row. Neighbouring threads take neighbouring rows. #}
# extends "kernel.wgsl"
# import "macros.wgsl" as m with context
# set last, out, dtype = views[0].rank - 1, views | length - 1, views[0].dtype

# block main
    let thread = workgroup * {{ THREADS }}u + local;
    if thread >= u32(p.threads) { return; }
    {{ m.unravel("thread % u32(p.rows)", last) }}
    let chunk = i32(thread / u32(p.rows));

    var carry = {{ wgsl.neutral(kind, dtype) }};
    # if views | length == 3
    if chunk > 0 { carry = load1({{ m.offset(1, count=last) }} + (chunk - 1) * {{ m.step(1) }}, 0, 1)[0]; }
    # endif
    var total = {{ wgsl.neutral(kind, dtype) }};  // apart from the carry, which would swamp small terms
    for (var i{{ last }} = chunk * p.chunk; i{{ last }} < min((chunk + 1) * p.chunk, p.length); i{{ last }}++) {
        let term = load0({{ m.offset(0) }}, 0, 1)[0];
        total = {{ wgsl.fold(kind, dtype, "total", "term") }};
        # if running
        store({{ m.offset(out) }}, 0, 1, array({{ wgsl.fold(kind, dtype, "carry", "total") }}));
        # endif
    }
    # if not running
    store({{ m.offset(out, count=last) }} + chunk * {{ m.step(out) }}, 0, 1, array(total));
    # endif
# endblock

# extends "kernel.wgsl"
# import "macros.wgsl" as m with context

# block main
    {{ m.own_strip() }}
    var index = narrowed(load1({{ m.offset(1) }}, 0, 1)[0]);  // the lanes share it
    index += select(0, p.extent, index < 0);
    if u32(index) >= u32(p.extent) {
        fault();
        return;
    }
    store({{ m.offset(2) }}, {{ m.step(2) }}, live, load0({{ m.offset(0) }} + index * p.step, {{ m.step(0) }}, live));
# endblock

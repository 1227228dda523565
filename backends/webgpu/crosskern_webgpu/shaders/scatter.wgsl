# extends "kernel.wgsl"
# import "macros.wgsl" as m with context

# block main
    {{ m.own_strip() }}
    let index = narrowed(load0({{ m.offset(0) }}, 0, 1)[0]);
    if u32(index) >= u32(p.size0) {
        fault();
        return;
    }
    atomicMax(&buffer1[index], i0);
# endblock

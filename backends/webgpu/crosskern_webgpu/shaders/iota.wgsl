# extends "kernel.wgsl"
# import "macros.wgsl" as m with context

# block main
    {{ m.own_strip() }}
    store({{ m.offset(0) }}, 1, live, array(long_from_i32(i0)));
# endblock

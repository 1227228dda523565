# extends "kernel.wgsl"
# import "macros.wgsl" as m with context

# block functions
{{ wgsl.function(result, "result") }}
# endblock

# block main
    {{ m.own_strip() }}
    {{ m.finish() }}
# endblock

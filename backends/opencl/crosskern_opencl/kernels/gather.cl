% extends "kernel.cl"
% import "macros.cl" as m with context

% block main
    {{ m.own_strip() }}
    const long given = read1(buffer1, place1(p, i));  // the lanes share it
    if (given < -p.extent || given >= p.extent) {
        FAULT();
        return;
    }
    const int row = given < 0 ? given + p.extent : given;
    Value0 found[LANES];
    load0(buffer0, place0(p, i) + row * p.step, STEP0, live, found);
    store(output, place(p, i), STEP, live, found);
% endblock

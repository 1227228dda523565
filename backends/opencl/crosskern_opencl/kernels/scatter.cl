% extends "kernel.cl"
% import "macros.cl" as m with context

% block main
    if (thread >= p.threads) return;
    const long index = read0(buffer0, p.offset0 + thread * STEP0);
    if (index < 0 || index >= p.size0) FAULT();
    else atomic_max(output + index, (int)thread);
% endblock

% extends "kernel.cl"
% import "macros.cl" as m with context

% block main
    if (thread < p.threads) write(output, p.offset0 + thread * STEP, thread);
% endblock

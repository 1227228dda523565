{# A thread takes `turns` strips, a workgroup apart, and computes them all before it stores any. #}
% extends "kernel.cl"
% import "macros.cl" as m with context

% block functions
{{ cl.function(result, "result") }}
% endblock

% block main
    const uint first = workgroup * {{ turns }} * THREADS + own;
    uint places[{{ turns }}];
    int counts[{{ turns }}];
    Value results[{{ turns }}][LANES];
    EACH(turn, {{ turns }}) {
        const uint number = min(first + turn * THREADS, (uint)p.threads - 1);
        {{ m.strip("number") }}
        {{ m.load_operands(result) }}
        EACH(lane, LANES) results[turn][lane] = {{ cl.call(result, "result", "lane") }};
        places[turn] = place(p, i);
        counts[turn] = live;
    }
    EACH(turn, {{ turns }}) {
        if (first + turn * THREADS < p.threads) store(output, places[turn], STEP, counts[turn], results[turn]);
    }
% endblock

{# A square tile goes through local memory, so that neighbouring threads both read and write neighbours. #}
% extends "kernel.cl"
% import "macros.cl" as m with context

% block functions
#define SIDE {{ side }}
#define ROW (RANK - 2)
#define COLUMN (RANK - 1)
{{ cl.function(result, "result") }}
% endblock

% block main
    % set height, width = "p.size%d" % (views[0].rank - 2), "p.size%d" % (views[0].rank - 1)
    local Value tile[SIDE][SIDE + 1];  // so that a column spreads over all the banks
    {{ m.unravel("workgroup / p.across / p.down", views[0].rank - 2) }}
    const int top = workgroup / p.across % p.down * SIDE, left = workgroup % p.across * SIDE;
    const int near = own % SIDE, live = 1;
    EACH(turn, SIDE * SIDE / THREADS) {
        const int far = (turn * THREADS + own) / SIDE;
        i[ROW] = min(top + near, {{ height }} - 1);
        i[COLUMN] = min(left + far, {{ width }} - 1);
        {{ m.load_operands(result) }}
        tile[near][far] = {{ cl.call(result, "result", 0) }};
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH(turn, SIDE * SIDE / THREADS) {
        const int far = (turn * THREADS + own) / SIDE;
        i[ROW] = top + far;
        i[COLUMN] = left + near;
        if (i[ROW] < {{ height }} && i[COLUMN] < {{ width }}) write(output, place(p, i), tile[far][near]);
    }
% endblock

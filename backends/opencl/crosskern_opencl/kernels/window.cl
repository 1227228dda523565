% extends "kernel.cl"
% import "macros.cl" as m with context

% block functions
{{ cl.function(term, "term") }}
{{ cl.function(result, "result") }}
% endblock

% block main
    % set dtype, last = views[0].dtype, views[0].rank - 1
    {{ m.own_strip() }}
    const Value0 nothing = {{ cl.neutral(kind, dtype) }};
    Value0 total[LANES], earlier[LANES];  // the runs that are summed already
    EACH(lane, LANES) total[lane] = earlier[lane] = nothing;
    int x[RANK], tap[RANK] = {0}, count = 0, in_run = 0;
    long winner = -1;
    EACH(axis, RANK) x[axis] = i[axis];
    tap[RANK - 1] = i[{{ last }}];  // where the weights have their channels

    % for axis in sliding
    for (tap[{{ axis }}] = 0; tap[{{ axis }}] < p.taps{{ axis }}; tap[{{ axis }}]++)
    % endfor
    {
        bool inside = true, in_padding = true;
        % for axis in sliding
        x[{{ axis }}] = (uint)i[{{ axis }}] * p.stride{{ axis }} + tap[{{ axis }}] * p.dilation{{ axis }} - p.before{{ axis }};
        inside &= (uint)x[{{ axis }}] < p.extent{{ axis }};
        in_padding &= x[{{ axis }}] - p.extent{{ axis }} < p.after{{ axis }};
        % endfor
        count += {{ "in_padding" if counts_padding else "inside" }};
        Value0 operand0[LANES];
        EACH(lane, LANES) operand0[lane] = nothing;
        if (inside) load0(buffer0, place0(p, x), STEP0, live, operand0);
        % if weighted
        Value1 operand1[LANES];
        load1(buffer1, place1(p, tap), STEP1, live, operand1);
        % endif
        % if kind == "argmax"
        const bool is_first_nan = operand0[0] != operand0[0] && total[0] == total[0];
        if (inside && (winner < 0 || total[0] < operand0[0] || is_first_nan)) {
            winner = 0{% for axis in range(last + 1) %} + (long)x[{{ axis }}] * p.index{{ axis }}{% endfor %};
        }
        % endif
        EACH(lane, LANES) total[lane] = {{ cl.fold(kind, dtype, "total[lane]", cl.call(term, "term", "lane")) }};
        % if run
        if (++in_run % {{ run }} == 0) EACH(lane, LANES) {
            earlier[lane] += total[lane];
            total[lane] = 0;
        }
        % endif
    }
    {{ m.finish("winner" if kind == "argmax" else "earlier[lane] + total[lane]" if run else "total[lane]") }}
% endblock

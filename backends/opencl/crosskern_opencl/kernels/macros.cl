{# Import with context. These work on the coordinates `i`; `live` is the number of lanes in range. #}

{# Sets the first `count` coordinates from a flat index over the output's axes, of which one may be in blocks. #}
% macro unravel(index, count, blocked=none)
    {
        uint rest = {{ index }};
        % for axis in range(count) | reverse
        % set size = "p.blocks" if axis == blocked else "p.size%d" % axis
        i[{{ axis }}] = {{ "rest %% %s; rest /= %s" % (size, size) if axis else "rest" }};
        % endfor
    }
% endmacro

{# Goes to the output's strip of that number. #}
% macro strip(number, blocked=none)
    % set last = views[-1].rank - 1
    {{ unravel(number + " / p.strips", last, blocked) }}
    i[{{ last }}] = {{ number }}{{ " % p.strips" if last }} * LANES;
    const int live = p.size{{ last }} - i[{{ last }}];
% endmacro

% macro own_strip(blocked=none)
    if (thread >= p.threads) return;
    {{ strip("thread", blocked) }}
% endmacro

% macro load_operands(formula)
    % for n in cl.leaves(formula, "operand")
    Value{{ n }} operand{{ n }}[LANES];
    load{{ n }}(buffer{{ n }}, place{{ n }}(p, i), STEP{{ n }}, live, operand{{ n }});
    % endfor
% endmacro

{# Computes `result` and stores it. `total` may use `lane`, and in it {} stands for the total's number. #}
% macro finish(total, count="count")
    {
        {{ load_operands(result) }}
        Value results[LANES];
        EACH(lane, LANES) results[lane] = {{ cl.call(result, "result", "lane", total, count) }};
        store(output, place(p, i), STEP, live, results);
    }
% endmacro

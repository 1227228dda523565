{#
A team of threads takes each row. They fold their shares of it, then pool those through local memory.
The lanes run along the row, or else `across` rows, and then the folded axis is the second last.
#}
% extends "kernel.cl"
% import "macros.cl" as m with context
% set folded = views[0].rank - 1 - across

% block functions
#define TEAM {{ team }}
#define TEAMS (THREADS / TEAM)
#define FOLDED {{ folded }}
// A thread's rows, its step along them, and how far apart the members of a team are.
#define OUTCOMES {{ "LANES" if across else 1 }}
#define WIDTH {{ 1 if across else "LANES" }}
#define APART {{ "TEAMS" if across else 1 }}
#define STRIDE (TEAM * WIDTH)

% for kind, term in folds
{{ cl.function(term, "term%d" % loop.index0) }}
% endfor
{{ cl.function(result, "result") }}
% endblock

% block main
    % set totals = "total{}[lane % OUTCOMES]"
    const int member = own / APART % TEAM, live = LANES;  // several lanes only where the axis is a multiple
    const uint row = workgroup * TEAMS + {{ "own % TEAMS" if across else "own / TEAM" }};
    const int length = row < p.rows ? p.length : 0;  // a team without a row must still meet the barriers
    {{ m.unravel("row / p.strips" if across else "row", folded) }}
    % if across
    i[RANK - 1] = row % p.strips * LANES;
    % endif

    % for kind, term in folds
    % set dtype, total, shares = term[-1].dtype, "total%d" % loop.index0, "shares%d" % loop.index0
    % set T, nothing = cl.type(dtype), cl.neutral(kind, dtype)
    {{ T }} {{ total }}[OUTCOMES];
    EACH(k, OUTCOMES) {{ total }}[k] = {{ nothing }};
    // In runs, which keeps the rounding error of a long sum small.
    for (int start = member * WIDTH; start < length; start += 256 * STRIDE) {
        {{ T }} sofar[OUTCOMES];
        EACH(k, OUTCOMES) sofar[k] = {{ nothing }};
        for (int at = start; at < min(start + 256 * STRIDE, length); at += {{ turns }} * STRIDE) {
            EACH(turn, {{ turns }}) {
                // Past the end it loads again and drops that: with no branch, the loads overlap.
                const bool is_real = at + turn * STRIDE < length;
                i[FOLDED] = is_real ? at + turn * STRIDE : at;
                {{ m.load_operands(term) }}
                EACH(lane, LANES) {
                    const {{ T }} found = {{ cl.call(term, "term%d" % loop.index0, "lane", totals) }};
                    const {{ T }} term = is_real ? found : {{ nothing }};
                    sofar[lane % OUTCOMES] = {{ cl.fold(kind, dtype, "sofar[lane % OUTCOMES]", "term") }};
                }
            }
        }
        EACH(k, OUTCOMES) {{ total }}[k] = {{ cl.fold(kind, dtype, total + "[k]", "sofar[k]") }};
    }

    // First within groups of 16, then between those.
    local {{ T }} {{ shares }}[OUTCOMES][THREADS];
    % for count, gap in [([team, 16] | min, 1), (team // 16, 16)] if count > 1
    {{ "barrier(CLK_LOCAL_MEM_FENCE);" if not loop.first }}
    EACH(k, OUTCOMES) {{ shares }}[k][own] = {{ total }}[k];
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH(k, OUTCOMES) {
        local const {{ T }} *group = &{{ shares }}[k][own - member % {{ count * gap }} * APART];
        {{ total }}[k] = group[0];
        EACH(other, {{ count - 1 }}) {{ total }}[k] = {{ cl.fold(kind, dtype, total + "[k]", "group[(other + 1) * %d * APART]" % gap) }};
    }
    % endfor
    % endfor

    % if spreads
    for (i[FOLDED] = member * WIDTH; i[FOLDED] < length; i[FOLDED] += STRIDE) {{ m.finish(totals) }}
    % else
    if (member == 0 && row < p.rows) {
        const int live = OUTCOMES;
        i[FOLDED] = 0;
        {{ m.finish(totals) }}
    }
    % endif
% endblock

{# To screen, a thread takes a candidate. To choose, a workgroup takes a row, and each thread marks only its own. #}
% extends "kernel.cl"
% import "macros.cl" as m with context
% set last = views[-1].rank - 1

% block functions
{{ cl.function(clashes, "clashes") }}

enum { DROPPED, KEPT, WAITING };
#define MARK(at) output[place(p, i) + (at) * STEP]

static bool is_suppressed(TAKES_ALL, const int *i, int candidate, int kept) {
    % for field in range(fields)
    const uint field{{ field }} = place0(p, i) + {{ field }} * p.stride0_{{ last }};
    const Value0 operand{{ field }}[] = {read0(buffer0, field{{ field }} + candidate * STEP0)};
    const Value0 total{{ field }} = read0(buffer0, field{{ field }} + kept * STEP0);
    % endfor
    const Value3 operand{{ fields }}[] = {read3(buffer3, place3(p, i))};
    return {{ cl.call(clashes, "clashes", 0) }};
}
% endblock

% block main
    const uint block = p.stop - p.start, row = {{ "workgroup" if chooses else "thread / block" }};
    % if not chooses
    if (row >= p.rows) return;
    % endif
    {{ m.unravel("row", last) }}
    const int limit = read2(buffer2, place2(p, i));
    int picks = 0;

    % if chooses
    local int earlier_picks, first_waiting;
    if (own == 0) {
        earlier_picks = 0;
        first_waiting = p.stop;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int at = own; at < p.start; at += THREADS) picks += MARK(at);
    atomic_add(&earlier_picks, picks);
    barrier(CLK_LOCAL_MEM_FENCE);
    picks = earlier_picks;

    int picked = -1;
    do {
        int first = p.stop;
        for (int at = p.start + own; at < p.stop; at += THREADS) {
            if (MARK(at) != WAITING) continue;
            if (at == picked) MARK(at) = KEPT;
            else if (picks >= limit || (picked >= 0 && is_suppressed(ALL, i, at, picked))) MARK(at) = DROPPED;
            else first = min(first, at);
        }
        if (first < p.stop) atomic_min(&first_waiting, first);
        barrier(CLK_LOCAL_MEM_FENCE);
        picked = first_waiting;
        picks++;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (own == 0) first_waiting = p.stop;
        barrier(CLK_LOCAL_MEM_FENCE);
    } while (picked < p.stop);
    % else
    const int candidate = p.start + thread % block;
    bool waits = candidate < read1(buffer1, place1(p, i));
    for (int at = 0; at < p.start && waits; at++) {
        if (MARK(at) == KEPT) waits = ++picks < limit && !is_suppressed(ALL, i, candidate, at);
    }
    MARK(candidate) = waits ? WAITING : DROPPED;
    % endif
% endblock

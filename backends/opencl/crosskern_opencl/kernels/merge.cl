{# A thread takes one element of a sorted run, and counts those of the neighbouring runs that precede it. #}
% extends "kernel.cl"
% import "macros.cl" as m with context

% block functions
#define POSITION(slot) {{ "read1(buffer1, place1(p, i) + (slot) * STEP1)" if views | length == 3 else "(slot)" }}
#define KEY(slot) read0(buffer0, place0(p, i) + POSITION(slot) * STEP0)
% endblock

% block main
    if (thread >= p.threads) return;
    {{ m.unravel("thread / p.length", views[0].rank - 1) }}
    const int slot = thread % p.length, first = slot - slot % p.merged;
    int rank = slot % p.width;
    if (rank >= p.wanted) return;
    const int own_run = slot - rank, end = first + min(p.merged, p.length - first);
    const Value0 key = KEY(slot);
    for (uint run = first; run < end && rank < p.wanted; run += p.width) {
        int low = 0, high = run == own_run ? 0 : min(min(p.width, p.wanted), p.length - (int)run);
        while (low < high) {
            const int middle = low + (high - low) / 2;
            const Value0 other = KEY(run + middle);
            if (other < key || (other == key && run < own_run)) low = middle + 1;
            else high = middle;
        }
        rank += low;
    }
    if (rank < p.wanted) write(output, place(p, i) + (first + rank) * STEP, POSITION(slot));
% endblock

{# A thread takes one chunk of one row. Neighbouring threads take neighbouring rows. #}
% extends "kernel.cl"
% import "macros.cl" as m with context

% block main
    % set dtype = views[0].dtype
    if (thread >= p.threads) return;
    {{ m.unravel("thread % p.rows", views[0].rank - 1) }}
    const int chunk = thread / p.rows;
    Value0 carry = {{ cl.neutral(kind, dtype) }};
    Value0 total = carry;  // apart from the carry, which would swamp small terms
    % if views | length == 3
    if (chunk > 0) carry = read1(buffer1, place1(p, i) + (chunk - 1) * STEP1);
    % endif
    for (int at = chunk * p.chunk; at < min((chunk + 1) * p.chunk, p.length); at++) {
        const Value0 term = read0(buffer0, place0(p, i) + at * STEP0);
        total = {{ cl.fold(kind, dtype, "total", "term") }};
        % if running
        write(output, place(p, i) + at * STEP, {{ cl.fold(kind, dtype, "carry", "total") }});
        % endif
    }
    % if not running
    write(output, place(p, i) + chunk * STEP, total);
    % endif
% endblock

{#
What every kernel has: its parameters `p` and, for view n, `buffer{n}` and
  place{n}(p, i)                             where it is at the coordinates `i`; STEP{n} is its last stride
  read{n}(buffer, at)                        one element
  load{n}(buffer, at, step, count, lanes)    an element per lane, from `at` on; only `count` are in range
The last view is the output, which has `place`, STEP, `write` and `store`.
#}
#define LANES {{ lanes }}
#define THREADS {{ THREADS }}
#define RANK {{ views | map(attribute="rank") | max }}
// A loop of fixed length, so that the arrays that it indexes live in registers.
#define EACH(i, count) {{ '_Pragma("unroll") ' if unrolls }}for (int i = 0; i < (count); i++)

% include "scalars.cl"

typedef struct {
    % for name in parameters
    int {{ name }};
    % endfor
} Parameters;

% for view in views
% set n, T, is_half = loop.index0, cl.type(view.dtype), view.dtype.name == "float16"
% set suffix, const = ("", "") if loop.last else (n, "const ")
typedef {{ T }} Value{{ suffix }};
typedef global {{ const }}{{ "half" if is_half else T }} *Buffer{{ suffix }};

#define STEP{{ suffix }} p.stride{{ n }}_{{ view.rank - 1 }}
static uint place{{ suffix }}(const Parameters p, const int *i) {
    return p.offset{{ n }}{% for axis in range(view.rank) %} + (uint)i[{{ axis }}] * p.stride{{ n }}_{{ axis }}{% endfor %};
}

% if not loop.last
% set normal = " != 0" if view.dtype.kind == "b" else ""
static {{ T }} read{{ n }}(Buffer{{ n }} buffer, uint at) { return {{ "vload_half(at, buffer)" if is_half else "buffer[at]" }}{{ normal }}; }

static void load{{ n }}(Buffer{{ n }} buffer, uint at, int step, int count, {{ T }} *lanes) {
    % if view.pattern == "vector"
    const {{ T }}4 four = {{ "vloada_half4(at / 4, buffer)" if is_half else "((global const %s4 *)buffer)[at / 4]" % T }};
    {% for lane in range(4) %}lanes[{{ lane }}] = four.s{{ lane }}{{ normal }}; {% endfor %}
    % elif view.pattern == "repeat"
    const {{ T }} value = read{{ n }}(buffer, at);
    EACH(lane, LANES) lanes[lane] = value;
    % else
    EACH(lane, LANES) lanes[lane] = read{{ n }}(buffer, lane ? at + step * min(lane, count - 1) : at);
    % endif
}
% else
static void write(Buffer buffer, uint at, Value value) { {{ "vstore_half_rte(value, at, buffer)" if is_half else "buffer[at] = value" }}; }

static void store(Buffer buffer, uint at, int step, int count, const Value *lanes) {
    % if view.pattern == "vector"
    const {{ T }}4 four = ({{ T }}4)(lanes[0], lanes[1], lanes[2], lanes[3]);
    {{ "vstorea_half4_rte(four, at / 4, buffer)" if is_half else "((global %s4 *)buffer)[at / 4] = four" % T }};
    % else
    EACH(lane, LANES) if (lane == 0 || lane < count) write(buffer, at + step * lane, lanes[lane]);
    % endif
}
% endif
% endfor

// A node never writes to the buffer of one of its operands.
#define TAKES_ALL const Parameters p{% for view in views[:-1] %}, Buffer{{ loop.index0 }} restrict buffer{{ loop.index0 }}{% endfor %}, Buffer restrict output
#define ALL p{% for view in views[:-1] %}, buffer{{ loop.index0 }}{% endfor %}, output
// The flag keeps the first step that has met an index out of range.
#define FAULT() atomic_max(first_fault, ~(uint)p.number)

% block functions
% endblock

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void run(TAKES_ALL{{ ", global uint *first_fault" if faults }}) {
    // A part of a dispatch that is split has an offset, which a group's id leaves out.
    const uint workgroup = get_group_id(0) + (uint)get_global_offset(0) / THREADS, thread = get_global_id(0);
    const uint own = get_local_id(0);
    int i[RANK] = {0};
    % block main
    % endblock
}

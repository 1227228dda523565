{# To screen, a thread takes a candidate. To choose, a workgroup takes a row, and each thread marks only its own. #}
# extends "kernel.wgsl"
# import "macros.wgsl" as m with context
# set last = views[-1].rank - 1

# block functions
{{ wgsl.function(clashes, "clashes") }}

const DROPPED = 0;
const KEPT = 1;
const WAITING = 2;

struct Row {
    fields: i32,  // where they start
    marks: i32,
    count: i32,
    limit: i32,
    threshold: {{ wgsl.type(views[3].dtype) }},
}

fn row_at(index: u32) -> Row {
    {{ m.unravel("index", last) }}
    return Row(
        {{ m.offset(0, count=last) }},
        {{ m.offset(4, count=last) }},
        # for n in (1, 2, 3)
        load{{ n }}({{ m.offset(n, count=last) }}, 0, 1)[0],
        # endfor
    );
}

fn mark_of(row: Row, at: i32) -> i32 { return buffer4[row.marks + at * {{ m.step(4) }}]; }
fn mark(row: Row, at: i32, value: i32) { buffer4[row.marks + at * {{ m.step(4) }}] = value; }

fn is_suppressed(row: Row, candidate: i32, kept: i32) -> bool {
    # for field in range(fields)
    # set start = "row.fields + %d * p.stride0_%d" % (field, last)
    let operand{{ field }} = load0({{ start }} + candidate * {{ m.step(0) }}, 0, 1);
    let total{{ field }} = load0({{ start }} + kept * {{ m.step(0) }}, 0, 1)[0];
    # endfor
    let operand{{ fields }} = array(row.threshold);
    return {{ wgsl.call(clashes, "clashes", 0) }};
}

var<workgroup> earlier_picks: atomic<i32>;
var<workgroup> most_left: atomic<i32>;  // of the block, from the first candidate that waits; 0 if none does
var<workgroup> agreed: i32;
# endblock

# block main
    # if chooses
    if workgroup >= u32(p.rows) { return; }
    // Read once: FXC takes a uniform that is read again in a thread's own loop to differ between threads.
    let start = p.start;
    let stop = p.stop;
    let row = row_at(workgroup);
    if local == 0u {  // WGSL promises zeros here, but not every driver's route gives them
        atomicStore(&earlier_picks, 0);
        atomicStore(&most_left, 0);
    }
    workgroupBarrier();
    var picks = 0;
    for (var at = i32(local); at < start; at += {{ THREADS }}) { picks += mark_of(row, at); }
    atomicAdd(&earlier_picks, picks);
    workgroupBarrier();
    picks = atomicLoad(&earlier_picks);

    var picked = -1;
    loop {
        var left = 0;
        for (var at = start + i32(local); at < stop; at += {{ THREADS }}) {
            if mark_of(row, at) != WAITING { continue; }
            if at == picked {
                mark(row, at, KEPT);
            } else if picks >= row.limit || (picked >= 0 && is_suppressed(row, at, max(picked, 0))) {
                mark(row, at, DROPPED);
            } else {
                left = max(left, stop - at);
            }
        }
        if left > 0 { atomicMax(&most_left, left); }
        workgroupBarrier();
        if local == 0u { agreed = atomicExchange(&most_left, 0); }
        picked = stop - workgroupUniformLoad(&agreed);
        if picked == stop { break; }
        picks++;
    }
    # else
    let thread = workgroup * {{ THREADS }}u + local;
    let block = u32(p.stop - p.start);
    if thread >= u32(p.rows) * block { return; }
    let row = row_at(thread / block);
    let candidate = p.start + i32(thread % block);
    var waits = candidate < row.count;
    var picks = 0;
    for (var at = 0; at < p.start && waits; at++) {
        if mark_of(row, at) == KEPT {
            picks++;
            waits = picks < row.limit && !is_suppressed(row, candidate, at);
        }
    }
    mark(row, candidate, select(DROPPED, WAITING, waits));
    # endif
# endblock

{#
A team of threads takes each row. They fold their shares of it, then each other's through workgroup memory.
The lanes run along the row, or else `across` rows, and then the folded axis is the second last.
#}
# extends "kernel.wgsl"
# import "macros.wgsl" as m with context

# set last, teams = views[0].rank - 1, THREADS // team
# set folded, outcomes, apart = (last - 1, range(lanes), teams) if across else (last, [0], 1)
# set width = 1 if across else lanes
# set stride = team * width

# block functions
# for kind, term in folds
{{ m.define(term, "term%d" % loop.index0) }}
var<workgroup> shares{{ loop.index0 }}: array<array<{{ wgsl.shared_type(term[-1].dtype) }}, {{ THREADS }}>, {{ outcomes | length }}>;
# endfor
{{ m.define(result, "result") }}
# endblock

# block main
    # set totals = "total{}_LANE" if across else "total{}_0"
    let member = local / {{ apart }}u % {{ team }}u;
    let row = workgroup * {{ teams }}u + local {{ "%% %du" % teams if across else "/ %du" % team }};
    let length = select(0, p.length, row < u32(p.rows));  // a team without a row must still meet the barriers
    let live = {{ lanes }};  // there are several lanes only where the axis is a multiple of them
    # if across
    let i{{ last }} = i32(row % u32(p.strips)) * {{ lanes }};
    {{ m.unravel("row / u32(p.strips)", folded) }}
    # else
    {{ m.unravel("row", folded) }}
    # endif

    # for kind, term in folds
    # set n, dtype = loop.index0, term[-1].dtype
    # set nothing, T, Shared = wgsl.neutral(kind, dtype), wgsl.type(dtype), wgsl.shared_type(dtype)
    # for k in outcomes
    var total{{ n }}_{{ k }} = {{ nothing }};
    # endfor
    // In runs, which keeps the rounding error of a long sum small.
    for (var start = i32(member) * {{ width }}; start < length; start += {{ 256 * stride }}) {
        # for k in outcomes
        var run{{ k }} = {{ nothing }};
        # endfor
        for (var at = start; at < min(start + {{ 256 * stride }}, length); at += {{ turns * stride }}) {
            # call m.each("turn", turns, term)
            // Past the end it loads again and drops that: with no branch, the loads overlap.
            let is_real = at + turn * {{ stride }} < length;
            let i{{ folded }} = select(at, at + turn * {{ stride }}, is_real);
            {{ m.load_operands(term) }}
            let terms = {{ m.strip_of(term, "term%d" % n, totals) }};
            #   for lane in range(lanes)
            #     set k = lane if across else 0
            run{{ k }} = {{ wgsl.fold(kind, dtype, "run%d" % k, "select(%s, terms[%d], is_real)" % (nothing, lane)) }};
            #   endfor
            # endcall
        }
        # for k in outcomes
        total{{ n }}_{{ k }} = {{ wgsl.fold(kind, dtype, "total%d_%d" % (n, k), "run%d" % k) }};
        # endfor
    }
    # set fan = [team, 16] | min
    // Two rounds at most, since a barrier costs more than the additions that it would save.
    # for step, count in [(fan, team // fan), (1, fan)] if count > 1
    # for k in outcomes
    shares{{ n }}[{{ k }}][local] = {{ Shared }}(total{{ n }}_{{ k }});
    # endfor
    workgroupBarrier();
    {
        let first = local - {{ "(member - member %% %du)" % fan if step > 1 else "member" }} * {{ apart }}u;
        # for k in outcomes
        total{{ n }}_{{ k }} = {{ T }}(shares{{ n }}[{{ k }}][first]);
        # endfor
        # call m.each("other", count - 1)
        let at = first + u32(other + 1) * {{ step * apart }}u;
        #   for k in outcomes
        total{{ n }}_{{ k }} = {{ wgsl.fold(kind, dtype, "total%d_%d" % (n, k), "%s(shares%d[%d][at])" % (T, n, k)) }};
        #   endfor
        # endcall
    }
    {{ "" if loop.last else "workgroupBarrier();" }}
    # endfor
    # endfor

    # if spreads
    for (var i{{ folded }} = i32(member) * {{ width }}; i{{ folded }} < length; i{{ folded }} += {{ stride }}) {
        {{ m.finish(totals) }}
    }
    # else
    if member == 0u && row < u32(p.rows) {
        let i{{ folded }} = 0;
        let live = {{ outcomes | length }};
        {{ m.finish(totals) }}
    }
    # endif
# endblock

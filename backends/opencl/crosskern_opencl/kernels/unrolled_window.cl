{#
A small window, in straight-line code, so that all of the loads of a thread are under way at once. It computes
`height` outputs along the first sliding axis, and reads each of the input `lines` that they share only once.
#}
% extends "kernel.cl"
% import "macros.cl" as m with context
% set dtype, first, others = views[0].dtype, sliding[0], sliding[1:]

% block functions
{{ cl.function(term, "term") }}
{{ cl.function(result, "result") }}

// How many of the taps count along one axis, for the window that starts at `corner`.
#define COUNTED(corner, taps, dilation, extent, after) \
    counted(corner, taps, dilation, {{ "INT_MIN, extent + after" if counts_padding else "0, extent" }})
static int counted(int corner, int taps, int dilation, int low, int high) {
    int count = 0;
    EACH(tap, {{ taps | max }}) count += tap < taps && corner + tap * dilation >= low && corner + tap * dilation < high;
    return count;
}
% endblock

% macro counted(axis, corner)
    {{- "COUNTED({0}, {1}, p.dilation{2}, p.extent{2}, p.after{2})".format(corner, taps[sliding.index(axis)], axis) -}}
{% endmacro %}

% block main
    {{ m.own_strip(first) }}
    const int top = i[{{ first }}] *= {{ height }};
    const Value0 nothing = {{ cl.neutral(kind, dtype) }};
    Value0 total[{{ height }}][LANES];
    EACH(row, {{ height }}) EACH(lane, LANES) total[row][lane] = nothing;
    int corner[RANK];
    EACH(axis, RANK) corner[axis] = i[axis];
    % for axis in sliding
    corner[{{ axis }}] = i[{{ axis }}] * p.stride{{ axis }} - p.before{{ axis }};
    % endfor

    % for tap in other_taps
    {
        uint at = place0(p, corner);
        bool has_column = true;
        % for axis in others
        at += {{ tap[loop.index0] }} * p.dilation{{ axis }} * p.stride0_{{ axis }};
        %   if axis in bordered
        has_column &= (uint)(corner[{{ axis }}] + {{ tap[loop.index0] }} * p.dilation{{ axis }}) < p.extent{{ axis }};
        %   endif
        % endfor
        % if weighted
        Value1 weights[{{ taps[0] }}][LANES];
        const uint column = p.offset1 + i[{{ views[0].rank - 1 }}] * STEP1{% for axis in others %} + {{ tap[loop.index0] }} * p.stride1_{{ axis }}{% endfor %};
        EACH(tap, {{ taps[0] }}) load1(buffer1, column + tap * p.stride1_{{ first }}, STEP1, live, weights[tap]);
        % endif
        % for line, readers in lines
        {
            // Outside, it loads element 0 and drops it, which is cheaper than a branch.
            const bool inside = has_column & (uint)(corner[{{ first }}] + {{ line }}) < p.extent{{ first }};
            Value0 operand0[LANES];
            load0(buffer0, inside ? at + {{ line }} * p.stride0_{{ first }} : 0, STEP0, LANES, operand0);
            EACH(lane, LANES) {
                operand0[lane] = inside ? operand0[lane] : nothing;
                % for row, line_tap in readers
                % set value = cl.call(term, "term", "lane").replace("operand1", "weights[%d]" % line_tap)
                total[{{ row }}][lane] = {{ cl.fold(kind, dtype, "total[%d][lane]" % row, value) }};
                % endfor
            }
        }
        % endfor
    }
    % endfor

    const int columns = 1{% for axis in others %} * {{ counted(axis, "corner[%d]" % axis) }}{% endfor %};
    EACH(row, {{ height }}) {
        i[{{ first }}] = top + row;
        const int count = columns * {{ counted(first, "corner[%d] + row * p.stride%d" % (first, first)) }};
        if (top + row < p.size{{ first }}) {{ m.finish("total[row][lane]") }}
    }
% endblock

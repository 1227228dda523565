{#
A thread keeps one query, and the running softmax and output for its slice of the keys. A tile of keys and
values at a time comes into local memory. At the end, the slices of each query are put together.
#}
% extends "kernel.cl"
% import "macros.cl" as m with context
% set batch, values = views[0].rank - 2, views | length - 2

% block functions
#define ROW (RANK - 2)
#define COLUMN (RANK - 1)
#define QUERIES {{ queries }}
#define KEYS {{ keys }}
#define SLICES {{ slices }}
#define TILE (SLICES * KEYS)
#define DEEP {{ depth_quads }}
#define WIDE {{ width_quads }}

{{ cl.function(score, "score") }}

// exp(x - peak), where a peak of -inf means that no key has counted yet. A NaN in x comes through.
static float weight(float x, float peak) { return exp(x - (peak == -INFINITY ? 0 : peak)); }
% endblock

% macro load_quad(view, at)
    float lanes[4];
    load{{ view }}(buffer{{ view }}, {{ at }}, 1, 4, lanes);
% endmacro

% macro stage(name, view, quads)
    for (int slot = own; slot < TILE * {{ quads }}; slot += THREADS) {
        const int key = first + slot / {{ quads }};
        {{ load_quad(view, "start%d + min(key, p.keys - 1) * p.stride%d_%d + slot %% %s * 4" % (view, view, batch, quads)) }}
        {{ name }}[slot] = key < p.keys ? (float4)(lanes[0], lanes[1], lanes[2], lanes[3]) : (float4)0;
    }
% endmacro

% block main
    local float4 key_tile[TILE * DEEP], value_tile[{{ [slices * keys, queries] | max }} * WIDE];
    {{ m.unravel("workgroup / p.blocks", batch) }}
    const uint start1 = place1(p, i), start{{ values }} = place{{ values }}(p, i);
    const int seat = own % QUERIES, slice = own / QUERIES, row = workgroup % p.blocks * QUERIES + seat;
    i[ROW] = min(row, p.size{{ batch }} - 1);
    float4 query[DEEP], mixed[WIDE];
    EACH(d, DEEP) {
        {{ load_quad(0, "place0(p, i) + 4 * d") }}
        query[d] = (float4)(lanes[0], lanes[1], lanes[2], lanes[3]);
    }
    EACH(w, WIDE) mixed[w] = 0;
    float peak = -INFINITY, mass = 0;

    for (int first = 0; first < p.keys; first += TILE) {
        {{ stage("key_tile", 1, "DEEP") }}
        {{ stage("value_tile", values, "WIDE") }}
        barrier(CLK_LOCAL_MEM_FENCE);

        float scores[KEYS];
        const float earlier = peak;
        EACH(group, KEYS / 4) {
            const int key = slice * KEYS + 4 * group;
            i[COLUMN] = first + key < p.keys ? first + key : 0;
            const int live = p.keys - i[COLUMN];
            {{ m.load_operands(score) }}
            EACH(lane, 4) {
                float4 products = 0;
                EACH(d, DEEP) products += query[d] * key_tile[(key + lane) * DEEP + d];
                const float total0 = (products.x + products.y) + (products.z + products.w);
                float found = {{ cl.call(score, "score", "lane") }};
                found = first + key + lane < p.keys ? found : -INFINITY;
                % if zeroed == "nan"
                // Only the mass is spoilt, so a NaN in the output is from a value.
                mass = found < INFINITY ? mass : NAN;
                found = found < INFINITY ? found : -INFINITY;
                % endif
                scores[4 * group + lane] = found;
                peak = fmax(peak, found);
            }
        }

        const float fade = weight(earlier, peak);
        mass *= fade;
        EACH(w, WIDE) mixed[w] *= fade;
        EACH(key, KEYS) {
            const float share = weight(scores[key], peak);
            mass += share;
            EACH(w, WIDE) mixed[w] += share * value_tile[(slice * KEYS + key) * WIDE + w];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    for (int other = 1; other < SLICES; other++) {
        if (slice == other) {
            key_tile[seat] = (float4)(peak, mass, 0, 0);
            EACH(w, WIDE) value_tile[w * QUERIES + seat] = mixed[w];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (slice == 0) {
            const float4 theirs = key_tile[seat];
            const float both = fmax(peak, theirs.x), own_fade = weight(peak, both), their_fade = weight(theirs.x, both);
            peak = both;
            mass = mass * own_fade + theirs.y * their_fade;
            EACH(w, WIDE) mixed[w] = mixed[w] * own_fade + value_tile[w * QUERIES + seat] * their_fade;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    if (slice == 0 && row < p.size{{ batch }}) {
        const bool is_zero = {{ {"none": "p.keys == 0", "masked": "mass == 0", "nan": "!(mass > 0)"}[zeroed] }};
        i[COLUMN] = 0;
        EACH(w, WIDE) {
            const float4 four = mixed[w] * (is_zero ? 0 : 1 / mass);
            const float lanes[] = {four.x, four.y, four.z, four.w};
            store(output, place(p, i) + 4 * w, 1, 4, lanes);
        }
    }
% endblock

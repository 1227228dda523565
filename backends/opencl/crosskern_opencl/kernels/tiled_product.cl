{#
The tiled product. Each step brings DEPTH columns of the left operand and as many rows of the right into local
memory, in quads. Each thread multiplies its share of those into registers, while its loads for the next step
are under way. Where there are SLICES of threads, each takes a part of every step, and they add up at the end.
#}
% extends "kernel.cl"
% import "macros.cl" as m with context

% block functions
#define ROWS {{ tile.rows }}
#define WIDE {{ tile.columns // 4 }}
#define DEPTH {{ tile.depth }}
#define DEEP (DEPTH / 4)
#define SLICES {{ tile.slices }}
#define STAGES {{ tile.stages }}
#define PITCH {{ tile.pitch }}
// The share of a thread, and the grid that the threads of a slice form.
#define OWN_ROWS {{ tile.thread_rows }}
#define OWN_QUADS {{ tile.thread_columns // 4 }}
#define DOWN (ROWS / OWN_ROWS)
#define ACROSS (WIDE / OWN_QUADS)
#define LEFT_LOADS (DEEP * ROWS / THREADS)
#define RIGHT_LOADS (DEPTH * WIDE / THREADS)
// One slice keeps the left operand as [depth][row / 4], and several as [depth / 4][row].
#define LEFT_QUADS (SLICES == 1 ? DEPTH * PITCH : DEEP * ROWS)
#define OWN_ROW(r) (SLICES == 1 ? (r / 4 * DOWN + y) * 4 + r % 4 : r * DOWN + y)

// Integers are summed unsigned, which may wrap.
% set T = "float" if dtype.kind == "f" else "uint"
typedef {{ T }} Term;
typedef {{ T }}4 Quad;

% include "left_operand.cl"
{{ cl.function(result, "result") }}

// Halves and bytes stay packed until they are stored, or the unpacking would wait for the load.
% for side in 0, 1
% set view = views[side]
% set is_half = view.dtype.name == "float16" and view.pattern == "vector"
% set Packed = "ushort4" if is_half else cl.type(view.dtype) + "4"
typedef {{ Packed }} Packed{{ side }};

static {{ Packed }} fetch{{ side }}(Buffer{{ side }} buffer, uint at, int step, int count) {
    % if view.pattern == "vector"
    return ((global const {{ Packed }} *)buffer)[at / 4];
    % else
    Value{{ side }} lanes[4];
    EACH(lane, 4) lanes[lane] = lane < count ? read{{ side }}(buffer, at + lane * step) : 0;
    return ({{ Packed }})(lanes[0], lanes[1], lanes[2], lanes[3]);
    % endif
}

static Quad unpack{{ side }}({{ Packed }} four) { return {{ "vloada_half4(0, (const half *)&four)" if is_half else "convert_%s4(four)" % T }}; }
% endfor

static Term part(Quad four, int lane) { return lane == 0 ? four.x : lane == 1 ? four.y : lane == 2 ? four.z : four.w; }

static void finish(TAKES_ALL, int *i, int row, int column, Quad total) {
    const int live = p.columns - column;
    if (row >= p.rows || live <= 0) return;
    i[{{ batch }}] = row;
    i[{{ batch + 1 }}] = column;
    {{ m.finish("part(total, lane)") }}
}
% endblock

% macro fetch(step)
    {
        const int k = {{ step }} + own % DEEP * 4, column = left + own % WIDE * 4;
        const Spot depth = spot_of_depth(p, k);
        EACH(n, LEFT_LOADS) {
            next_left[n] = 0;
            if (k < p.depth & is_inside(p, rows[n], depth))
                next_left[n] = fetch0(buffer0, rows[n].offset + depth.offset, STEP0, p.depth - k);
        }
        EACH(n, RIGHT_LOADS) {
            const int line = {{ step }} + (n * THREADS + own) / WIDE;
            next_right[n] = 0;
            if (line < p.depth & column < p.columns)
                next_right[n] = fetch1(buffer1, right_start + line * p.stride1_{{ batch }} + column * STEP1, STEP1, p.columns - column);
        }
    }
% endmacro

% block main
    local Quad tiles[{{ tile.shared_quads }}];
    const uint tiles_across = (p.columns + 4 * WIDE - 1) / (4 * WIDE), tiles_down = (p.rows + ROWS - 1) / ROWS;
    {{ m.unravel("workgroup / (tiles_across * tiles_down)", batch) }}
    const int top = workgroup / tiles_across % tiles_down * ROWS, left = workgroup % tiles_across * 4 * WIDE;
    const uint right_start = place1(p, i);
    Spot rows[LEFT_LOADS];
    EACH(n, LEFT_LOADS) {
        rows[n] = spot_of_row(p, min(top + (int)(n * THREADS + own) / DEEP, p.rows - 1));
        rows[n].offset += place0(p, i);
    }

    // The rows and quads of a thread are interleaved with those of its neighbours, so that they read different
    // banks. Any 32 neighbours are at most 8 across, which lets them share more of their reads.
    const uint near = min(ACROSS, 8), warp = own / 32, seat = own % 32;
    const uint x = seat % near + warp % (ACROSS / near) * near;
    const uint y = (seat / near + warp / (ACROSS / near) * (32 / near)) % DOWN;
    const uint slice = own / (ACROSS * DOWN);

    Quad sums[OWN_ROWS][OWN_QUADS];
    EACH(r, OWN_ROWS) EACH(q, OWN_QUADS) sums[r][q] = 0;
    Packed0 next_left[LEFT_LOADS];
    Packed1 next_right[RIGHT_LOADS];
    {{ fetch(0) }}
    for (int step = 0; step < p.depth; step += DEPTH) {
        local Quad *rights = tiles + (uint)step / DEPTH % STAGES * (DEPTH * WIDE + LEFT_QUADS);
        local Quad *lefts = rights + DEPTH * WIDE;
        EACH(n, LEFT_LOADS) {
            const int row = (n * THREADS + own) / DEEP;
            const Quad four = unpack0(next_left[n]);
            if (SLICES > 1) lefts[own % DEEP * ROWS + row] = four;
            else EACH(lane, 4) ((local Term *)lefts)[(own % DEEP * 4 + lane) * 4 * PITCH + row] = part(four, lane);
        }
        EACH(n, RIGHT_LOADS) rights[n * THREADS + own] = unpack1(next_right[n]);
        barrier(CLK_LOCAL_MEM_FENCE);
        {{ fetch("step + DEPTH") }}

        EACH(turn, DEEP / SLICES) EACH(lane, 4) {
            const uint slot = turn * SLICES + (SLICES == 1 ? 0 : slice), k = slot * 4 + lane;
            EACH(r, OWN_ROWS) {
                const Term a = SLICES == 1 ? part(lefts[k * PITCH + r / 4 * DOWN + y], r % 4) : part(lefts[slot * ROWS + OWN_ROW(r)], lane);
                EACH(q, OWN_QUADS) sums[r][q] += a * rights[k * WIDE + q * ACROSS + x];
            }
        }
        % if tile.stages == 1
        barrier(CLK_LOCAL_MEM_FENCE);
        % endif
    }

    % if tile.slices == 1
    EACH(r, OWN_ROWS) EACH(q, OWN_QUADS) finish(ALL, i, top + OWN_ROW(r), left + (q * ACROSS + x) * 4, sums[r][q]);
    % else
    EACH(r, OWN_ROWS) EACH(q, OWN_QUADS) tiles[(slice * ROWS + OWN_ROW(r)) * WIDE + q * ACROSS + x] = sums[r][q];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int slot = own; slot < ROWS * WIDE; slot += THREADS) {
        Quad total = 0;
        EACH(other, SLICES) total += tiles[other * ROWS * WIDE + slot];
        finish(ALL, i, top + slot / WIDE, left + slot % WIDE * 4, total);
    }
    % endif
% endblock

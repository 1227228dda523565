// Element (row, k) of a product's left operand lies at the sum of their offsets.
// In a convolution a row is an output pixel, and k is a tap and a channel.

typedef struct {
    uint offset;
    % for axis in range(space)
    uint x{{ axis }};
    % endfor
} Spot;

static Spot spot_of_row(const Parameters p, uint row) {
    Spot spot = {0};
    % for axis in range(space) | reverse
    spot.x{{ axis }} = row % p.outputs{{ axis }} * p.stride{{ axis }} - p.before{{ axis }};
    spot.offset += spot.x{{ axis }} * p.stride0_{{ batch + 1 + axis }};
    row /= p.outputs{{ axis }};
    % endfor
    spot.offset += row * p.stride0_{{ batch }};
    return spot;
}

static Spot spot_of_depth(const Parameters p, uint k) {
    Spot spot = { {{ "k % p.channels" if space else "k" }} * STEP0 };
    uint tap = k / p.channels;
    % for axis in range(space) | reverse
    spot.x{{ axis }} = tap{{ " %% p.taps%d" % axis if axis }} * p.dilation{{ axis }};
    spot.offset += spot.x{{ axis }} * p.stride0_{{ batch + 1 + axis }};
    tap /= p.taps{{ axis }};
    % endfor
    return spot;
}

// False in the padding.
static bool is_inside(const Parameters p, Spot row, Spot depth) {
    return true{% for axis in range(space) %} & row.x{{ axis }} + depth.x{{ axis }} < p.extent{{ axis }}{% endfor %};
}

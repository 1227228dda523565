// Where element (row, k) of a product's left operand lies: at `place_of_row(row) + place_of_depth(k)`.
// In a convolution a row is an output pixel, and k is a tap and a channel.

struct Place {
    offset: i32,
    # for axis in range(space)
    x{{ axis }}: i32,
    # endfor
}

fn place_of_row(row: i32) -> Place {
    var place: Place;
    var rest = u32(row);
    # for axis in range(space) | reverse
    place.x{{ axis }} = i32(rest % u32(p.outputs{{ axis }})) * p.stride{{ axis }} - p.before{{ axis }};
    place.offset += place.x{{ axis }} * p.stride0_{{ batch + 1 + axis }};
    rest /= u32(p.outputs{{ axis }});
    # endfor
    place.offset += i32(rest) * p.stride0_{{ batch }};
    return place;
}

fn place_of_depth(k: i32) -> Place {
    var place: Place;
    place.offset = i32(u32(k){% if space %} % u32(p.channels){% endif %}) * p.stride0_{{ batch + 1 + space }};
    var rest = u32(k) / u32(p.channels);
    # for axis in range(space) | reverse
    place.x{{ axis }} = i32(rest{% if axis %} % u32(p.taps{{ axis }}){% endif %}) * p.dilation{{ axis }};
    place.offset += place.x{{ axis }} * p.stride0_{{ batch + 1 + axis }};
    rest /= u32(p.taps{{ axis }});
    # endfor
    return place;
}

// False in the padding.
fn is_inside(row: Place, depth: Place) -> bool {
    return true{% for axis in range(space) %} & (u32(row.x{{ axis }} + depth.x{{ axis }}) < u32(p.extent{{ axis }})){% endfor %};
}

// Integers and bool. A 64-bit integer is a pair of words, so that no device needs a feature for it.

fn equal_bool(a: bool, b: bool) -> bool { return a == b; }
fn max_bool(a: bool, b: bool) -> bool { return a | b; }
fn min_bool(a: bool, b: bool) -> bool { return a & b; }

# for T in ("i32", "u32")
fn equal_{{ T }}(a: {{ T }}, b: {{ T }}) -> bool { return a == b; }
fn less_{{ T }}(a: {{ T }}, b: {{ T }}) -> bool { return a < b; }
fn max_{{ T }}(a: {{ T }}, b: {{ T }}) -> {{ T }} { return max(a, b); }
fn min_{{ T }}(a: {{ T }}, b: {{ T }}) -> {{ T }} { return min(a, b); }
fn neg_{{ T }}(a: {{ T }}) -> {{ T }} { return {{ T }}() - a; }
fn abs_{{ T }}(a: {{ T }}) -> {{ T }} { return abs(a); }
fn div_{{ T }}(a: {{ T }}, b: {{ T }}) -> {{ T }} { return select(a / b, {{ T }}(), b == {{ T }}()); }
fn shl_{{ T }}(a: {{ T }}, count: {{ T }}) -> {{ T }} { return a << u32(count); }
fn shr_{{ T }}(a: {{ T }}, count: {{ T }}) -> {{ T }} { return a >> u32(count); }
# endfor

alias Long = vec2<u32>;  // the low word, then the high one

fn long_from_i32(a: i32) -> Long { return Long(u32(a), u32(a >> 31u)); }
fn is_negative(a: Long) -> bool { return a.y >= 0x80000000u; }
fn equal_long(a: Long, b: Long) -> bool { return all(a == b); }
fn add_long(a: Long, b: Long) -> Long { return a + b + Long(0u, u32(a.x + b.x < a.x)); }
fn sub_long(a: Long, b: Long) -> Long { return a - b - Long(0u, u32(a.x < b.x)); }
fn neg_long(a: Long) -> Long { return sub_long(Long(), a); }
fn less_u64(a: Long, b: Long) -> bool { return (a.y < b.y) | ((a.y == b.y) & (a.x < b.x)); }
fn less_i64(a: Long, b: Long) -> bool { return less_u64(a, b) != (is_negative(a) != is_negative(b)); }
fn abs_u64(a: Long) -> Long { return a; }
fn abs_i64(a: Long) -> Long { return select(a, neg_long(a), is_negative(a)); }
# for T in ("i64", "u64")
fn max_{{ T }}(a: Long, b: Long) -> Long { return select(a, b, less_{{ T }}(a, b)); }
fn min_{{ T }}(a: Long, b: Long) -> Long { return select(b, a, less_{{ T }}(a, b)); }

fn shl_{{ T }}(a: Long, count: Long) -> Long {
    let by = count.x & 31u;
    let moved = Long(a.x << by, (a.y << by) | ((a.x >> 1u) >> (31u - by)));
    return select(Long(0u, moved.x), moved, count.x < 32u);
}

fn shr_{{ T }}(a: Long, count: Long) -> Long {
    let by = count.x & 31u;
    let high = {{ T[0] }}32(a.y);
    let moved = Long((a.x >> by) | ((a.y << 1u) << (31u - by)), u32(high >> by));
    return select(Long(moved.y, u32((high >> 31u) >> 1u)), moved, count.x < 32u);
}
# endfor

fn mul_long(a: Long, b: Long) -> Long {
    let low = vec2(a.x, b.x) & vec2(0xffffu);
    let high = vec2(a.x, b.x) >> vec2(16u);
    let middle = high.x * low.y + ((low.x * low.y) >> 16u);
    let carry = high.x * high.y + (middle >> 16u) + ((low.x * high.y + (middle & 0xffffu)) >> 16u);
    return Long(a.x * b.x, carry + a.x * b.y + a.y * b.x);
}

fn div_u64(a: Long, b: Long) -> Long {
    if equal_long(b, Long()) { return Long(); }
    if (a.y | b.y) == 0u { return Long(a.x / b.x, 0u); }
    var remainder = Long();
    var quotient = a;  // its bits move into the remainder as the quotient's come in
    for (var bit = 0; bit < 64; bit++) {
        remainder = add_long(remainder, remainder) | Long(quotient.y >> 31u, 0u);
        let fits = !less_u64(remainder, b);
        quotient = add_long(quotient, quotient) | Long(u32(fits), 0u);
        remainder = select(remainder, sub_long(remainder, b), fits);
    }
    return quotient;
}

fn div_i64(a: Long, b: Long) -> Long {
    let quotient = div_u64(abs_i64(a), abs_i64(b));
    return select(quotient, neg_long(quotient), is_negative(a) != is_negative(b));
}

fn pow_i64(base: Long, exponent: Long) -> Long {
    if is_negative(exponent) && !equal_long(abs_i64(base), Long(1u, 0u)) { return Long(); }
    var power = Long(1u, 0u);
    var square = base;
    for (var rest = exponent; any(rest != Long()); rest = Long((rest.x >> 1u) | (rest.y << 31u), rest.y >> 1u)) {
        power = select(power, mul_long(power, square), (rest.x & 1u) == 1u);
        square = mul_long(square, square);
    }
    return power;
}

fn f32_from_u64(a: Long) -> f32 {
    if a.y == 0u { return f32(a.x); }
    // The top 32 bits, the last of them set if any below is, round as the whole would.
    let zeros = countLeadingZeros(a.y);
    let top = (a.y << zeros) | ((a.x >> 1u) >> (31u - zeros)) | u32((a.x << zeros) != 0u);
    return f32(top) * float_of((127u + 32u - zeros) << 23u);
}

fn f32_from_i64(a: Long) -> f32 { return f32_from_u64(abs_i64(a)) * select(1.0, -1.0, is_negative(a)); }

fn u64_from_f32(x: f32) -> Long {
    if !less_f32(0.0, x) { return Long(); }
    if !less_f32(x, 18446744073709551616.0) { return Long(0xffffffffu); }
    let high = floor(x * (1.0 / 4294967296.0));
    return Long(u32(x - high * 4294967296.0), u32(high));
}

fn i64_from_f32(x: f32) -> Long {
    let size = u64_from_f32(abs(x));
    if less_f32(x, 0.0) { return neg_long(min_u64(size, Long(0u, 0x80000000u))); }
    return min_u64(size, Long(0xffffffffu, 0x7fffffffu));
}

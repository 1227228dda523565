// The functions that printer.py calls. A shader gets those that it uses.

// f32 as IEEE 754 has it. A WGSL compiler may take every float to be finite: Metal's does, and Direct3D's in
// part. So none is shown an infinity or a NaN as a constant, and only finite floats are compared as floats.
fn hidden(bits: u32) -> u32 { return bits ^ u32(p.number >> 31u); }  // a step's number is never negative
fn float_of(bits: u32) -> f32 { return bitcast<f32>(bits); }
fn infinity() -> f32 { return float_of(hidden(0x7f800000u)); }
fn nan() -> f32 { return float_of(hidden(0x7fc00000u)); }

// `x`, but no compiler can tell, nor match it with one of another `salt`. Without the bit of the exponent,
// FXC would see that a hidden 0 is at most subnormal, and take it for 0.
fn opaque(x: f32, salt: u32) -> f32 { return float_of(bitcast<u32>(x) ^ ((salt | 0x40000000u) & hidden(0u))); }

// A result that no compiler can fuse with the next operation, or move past it.
fn rounded(x: f32) -> f32 { return opaque(x, 1u); }

// With a plain mask, LLVM would recognise the tests below as tests of a float, and drop them.
fn magnitude_bits(x: f32) -> u32 { return bitcast<u32>(x) & hidden(0x7fffffffu); }
fn is_nan(x: f32) -> bool { return magnitude_bits(x) > 0x7f800000u; }
fn is_finite(x: f32) -> bool { return magnitude_bits(x) < 0x7f800000u; }
fn unordered(a: f32, b: f32) -> bool { return max(magnitude_bits(a), magnitude_bits(b)) > 0x7f800000u; }

// An integer that orders as the float does. Both zeros give 0.
fn ordinal(x: f32) -> i32 { return select(i32(magnitude_bits(x)), -i32(magnitude_bits(x)), bitcast<i32>(x) < 0); }

fn equal_f32(a: f32, b: f32) -> bool { return (ordinal(a) == ordinal(b)) & !is_nan(b); }
fn less_f32(a: f32, b: f32) -> bool { return (ordinal(a) < ordinal(b)) & !is_nan(a) & !is_nan(b); }
fn max_f32(a: f32, b: f32) -> f32 { return select(max(a, b), nan(), unordered(a, b)); }
fn min_f32(a: f32, b: f32) -> f32 { return select(min(a, b), nan(), unordered(a, b)); }
fn neg_f32(x: f32) -> f32 { return -x; }
fn sqrt_f32(x: f32) -> f32 { return sqrt(x); }
fn exp_f32(x: f32) -> f32 { return select(exp(x), x, is_nan(x)); }

// Exact, by long division of the significands. The built-in `%` rounds its quotient.
fn mod_f32(a: f32, b: f32) -> f32 {
    let sizes = vec2(magnitude_bits(a), magnitude_bits(b));
    if !is_finite(a) || is_nan(b) || sizes.y == 0u { return nan(); }
    if sizes.x < sizes.y { return a; }
    let twos = max(sizes >> vec2(23u), vec2(1u)) - vec2(1u);
    let significands = sizes - (twos << vec2(23u));
    var rest = significands.x % significands.y;
    for (var gap = twos.x - twos.y; gap > 0u; gap -= min(gap, 8u)) {
        rest = (rest << min(gap, 8u)) % significands.y;
    }
    let zeros = min(countLeadingZeros(rest) - 8u, twos.y);
    let size = select((rest << zeros) + ((twos.y - zeros) << 23u), 0u, rest == 0u);
    return float_of(size | (bitcast<u32>(a) & 0x80000000u));
}

// A GPU multiplies by the divisor's reciprocal, which for the largest ones is subnormal and becomes 0.
fn div_f32(a: f32, b: f32) -> f32 {
    let scale = select(1.0, 0.25, magnitude_bits(b) > 0x7e000000u);
    return (a * scale) / (b * scale);
}

// That quotient may be three units off. This one is corrected by its remainder, in integers, which no
// compiler rearranges. The remainder is small, so its low 32 bits are all of it.
fn exact_div_f32(a: f32, b: f32) -> f32 {
    let bits = vec2<i32>(vec2(magnitude_bits(a), magnitude_bits(b)));
    let digits = (bits & vec2(0x7fffff)) | vec2(0x800000);
    let is_under_one = digits.x < digits.y;
    let inverse = 1.0 / f32(digits.y);
    var quotient = i32(f32(digits.x) * inverse * select(8388608.0, 16777216.0, is_under_one));
    let dividend = digits.x << (23u + u32(is_under_one));
    quotient += i32(round(f32(dividend - quotient * digits.y) * inverse));
    let twice = 2 * (dividend - quotient * digits.y);
    quotient += i32(twice > digits.y) - i32(twice < -digits.y);
    let exponents = vec3(bits >> vec2(23u), (bits.x >> 23u) - (bits.y >> 23u) + 127 - i32(is_under_one));
    let sign = (bitcast<u32>(a) ^ bitcast<u32>(b)) & 0x80000000u;
    let is_normal = all(vec3<u32>(exponents - vec3(1)) < vec3(254u));
    return select(div_f32(a, b), float_of(sign | u32(((exponents.z - 1) << 23u) + quotient)), is_normal);
}

// The built-in log2 has only an absolute accuracy near 1, which a large exponent would magnify.
fn positive_power(base: f32, exponent: f32) -> f32 {
    let twos = (bitcast<i32>(base) - 0x3f3504f3) >> 23u;  // leaves a factor between sqrt(1/2) and sqrt(2)
    let factor = bitcast<f32>(bitcast<i32>(base) - (twos << 23u));
    let s = (factor - 1.0) / (factor + 1.0);
    let q = s * s;
    let logarithm = 2.885390082 * s * (1.0 + q * (1.0 / 3.0 + q * (0.2 + q * (1.0 / 7.0 + q / 9.0))));
    return exp2(exponent * (f32(twos) + logarithm));
}

fn pow_f32(base: f32, exponent: f32) -> f32 {
    let size = abs(base);
    if equal_f32(exponent, 0.0) | equal_f32(base, 1.0) { return 1.0; }
    if unordered(base, exponent) { return nan(); }
    let is_whole = equal_f32(floor(exponent), exponent);
    if is_finite(base) && base < 0.0 && !is_whole { return nan(); }
    var power = 1.0;
    if !is_finite(size) || !is_finite(exponent) || size == 0.0 {
        let grows = less_f32(1.0, size) == less_f32(0.0, exponent);
        power = select(select(0.0, infinity(), grows), 1.0, equal_f32(size, 1.0));
    } else if is_whole && abs(exponent) < 16.0 {  // by squaring, which is exact where the result can be
        let bits = (vec4(u32(abs(exponent))) & vec4(1u, 2u, 4u, 8u)) != vec4(0u);
        let fourth = (size * size) * (size * size);
        let factors = select(vec4(1.0), vec4(size, size * size, fourth, fourth * fourth), bits);
        power = factors.x * factors.y * factors.z * factors.w;
        power = select(power, 1.0 / power, exponent < 0.0);
    } else {
        power = positive_power(size, exponent);
    }
    let is_odd = is_whole && !equal_f32(floor(exponent * 0.5), exponent * 0.5);
    return select(power, -power, is_odd && bitcast<i32>(base) < 0);
}

fn from_half(bits: u32) -> f32 { return unpack2x16float(bits).x; }
fn from_halves(four: vec2<u32>) -> vec4<f32> { return vec4(unpack2x16float(four.x), unpack2x16float(four.y)); }
fn from_int8s(four: u32) -> vec4<i32> { return (vec4(i32(four)) << vec4(24u, 16u, 8u, 0u)) >> vec4(24u); }
fn from_uint8s(four: u32) -> vec4<i32> { return from_int8s(four) & vec4(0xff); }

// To the nearest, and on a tie to even.
fn to_half(x: f32) -> u32 {
    let bits = magnitude_bits(x);
    let normal = min((bits - 0x38000000u + 0xfffu + ((bits >> 13u) & 1u)) >> 13u, 0x7c00u);
    let half = select(normal, u32(round(min(abs(x), 1.0) * 16777216.0)), bits < 0x38800000u);
    return select(half, 0x7e00u, is_nan(x)) | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}

fn to_halves(low: f32, high: f32) -> u32 { return to_half(low) | (to_half(high) << 16u); }

// These saturate, and give 0 for NaN. The built-in ones stop at the last integer that is also an f32.
fn i32_from_f32(x: f32) -> i32 {
    let limit = select(0x7fffffff, -0x7fffffff - 1, bitcast<i32>(x) < 0);
    return select(select(i32(x), limit, magnitude_bits(x) >= 0x4f000000u), 0, is_nan(x));  // from 2^31 on
}

fn u32_from_f32(x: f32) -> u32 {
    return select(0u, select(0xffffffffu, u32(x), less_f32(x, 4294967296.0)), less_f32(0.0, x));
}
fn neg_i32(a: i32) -> i32 { return i32() - a; }
fn div_i32(a: i32, b: i32) -> i32 { return select(a / b, i32(), b == i32()); }
fn shl_i32(a: i32, count: i32) -> i32 { return a << u32(count); }
fn shr_i32(a: i32, count: i32) -> i32 { return a >> u32(count); }

fn neg_u32(a: u32) -> u32 { return u32() - a; }
// FXC works out the quotient wrongly where it knows that the dividend is 2^31 or more.
fn div_u32(a: u32, b: u32) -> u32 { return select(hidden(a) / b, u32(), b == u32()); }
fn shl_u32(a: u32, count: u32) -> u32 { return a << u32(count); }
fn shr_u32(a: u32, count: u32) -> u32 { return a >> u32(count); }

// A 64-bit integer is its low word and its high one, so that no device needs a feature for it.
alias Long = vec2<u32>;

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
fn max_i64(a: Long, b: Long) -> Long { return select(a, b, less_i64(a, b)); }
fn min_i64(a: Long, b: Long) -> Long { return select(b, a, less_i64(a, b)); }

fn shl_i64(a: Long, count: Long) -> Long {
    let by = count.x & 31u;
    let moved = Long(a.x << by, (a.y << by) | ((a.x >> 1u) >> (31u - by)));
    return select(Long(0u, moved.x), moved, count.x < 32u);
}

fn shr_i64(a: Long, count: Long) -> Long {
    let by = count.x & 31u;
    let high = i32(a.y);
    let moved = Long((a.x >> by) | ((a.y << 1u) << (31u - by)), u32(high >> by));
    return select(Long(moved.y, u32((high >> 31u) >> 1u)), moved, count.x < 32u);
}

fn max_u64(a: Long, b: Long) -> Long { return select(a, b, less_u64(a, b)); }
fn min_u64(a: Long, b: Long) -> Long { return select(b, a, less_u64(a, b)); }

fn shl_u64(a: Long, count: Long) -> Long {
    let by = count.x & 31u;
    let moved = Long(a.x << by, (a.y << by) | ((a.x >> 1u) >> (31u - by)));
    return select(Long(0u, moved.x), moved, count.x < 32u);
}

fn shr_u64(a: Long, count: Long) -> Long {
    let by = count.x & 31u;
    let high = u32(a.y);
    let moved = Long((a.x >> by) | ((a.y << 1u) << (31u - by)), u32(high >> by));
    return select(Long(moved.y, u32((high >> 31u) >> 1u)), moved, count.x < 32u);
}

fn mul_long(a: Long, b: Long) -> Long {
    let low = vec2(a.x, b.x) & vec2(0xffffu);
    let high = vec2(a.x, b.x) >> vec2(16u);
    let middle = high.x * low.y + ((low.x * low.y) >> 16u);
    let carry = high.x * high.y + (middle >> 16u) + ((low.x * high.y + (middle & 0xffffu)) >> 16u);
    return Long(a.x * b.x, carry + a.x * b.y + a.y * b.x);
}

fn div_u64(a: Long, b: Long) -> Long {
    if equal_long(b, Long()) { return Long(); }
    if (a.y | b.y) == 0u { return Long(div_u32(a.x, b.x), 0u); }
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

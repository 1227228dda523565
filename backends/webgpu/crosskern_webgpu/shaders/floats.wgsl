// f32 as IEEE 754 has it. A WGSL compiler may take every float to be finite: Metal's does, and Direct3D's in
// part. So none is shown an infinity or a NaN as a constant, and only finite floats are compared as floats.

fn hidden(bits: u32) -> u32 { return bits ^ u32(p.number >> 31u); }  // a step's number is never negative
fn float_of(bits: u32) -> f32 { return bitcast<f32>(bits); }
fn infinity() -> f32 { return float_of(hidden(0x7f800000u)); }
fn nan() -> f32 { return float_of(hidden(0x7fc00000u)); }

// `x`, but no compiler can tell, nor match it with one of another `salt`.
fn opaque(x: f32, salt: u32) -> f32 { return float_of(bitcast<u32>(x) ^ (salt & hidden(0u))); }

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
fn abs_f32(x: f32) -> f32 { return abs(x); }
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
        var square = size;
        # for bit in (1, 2, 4, 8)
        power = select(power, power * square, (u32(abs(exponent)) & {{ bit }}u) != 0u);
        square *= square;
        # endfor
        power = select(power, 1.0 / power, exponent < 0.0);
    } else {
        power = positive_power(size, exponent);
    }
    let is_odd = is_whole && !equal_f32(floor(exponent * 0.5), exponent * 0.5);
    return select(power, -power, is_odd && bitcast<i32>(base) < 0);
}

fn as_vector(lanes: array<f32, 4>) -> vec4<f32> { return vec4(lanes[0], lanes[1], lanes[2], lanes[3]); }

fn from_half(bits: u32) -> f32 { return unpack2x16float(bits).x; }

// To the nearest, and on a tie to even.
fn to_half(x: f32) -> u32 {
    let bits = magnitude_bits(x);
    let normal = min((bits - 0x38000000u + 0xfffu + ((bits >> 13u) & 1u)) >> 13u, 0x7c00u);
    let half = select(normal, u32(round(min(abs(x), 1.0) * 16777216.0)), bits < 0x38800000u);
    return select(half, 0x7e00u, is_nan(x)) | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}

// Only for stores: a compiler drops a pack2x16float that is unpacked again, and the rounding with it.
fn to_halves(low: f32, high: f32) -> u32 {
    return {{ "pack2x16float(vec2(low, high))" if packs_exactly else "to_half(low) | (to_half(high) << 16u)" }};
}

// These saturate, and give 0 for NaN. The built-in ones stop at the last integer that is also an f32.
fn i32_from_f32(x: f32) -> i32 {
    let limit = select(0x7fffffff, -0x7fffffff - 1, bitcast<i32>(x) < 0);
    return select(select(i32(x), limit, magnitude_bits(x) >= 0x4f000000u), 0, is_nan(x));  // from 2^31 on
}

fn u32_from_f32(x: f32) -> u32 {
    return select(0u, select(0xffffffffu, u32(x), less_f32(x, 4294967296.0)), less_f32(0.0, x));
}

// The types and functions that printer.py uses. A kernel gets those that it needs.

// Unsigned, so that they wrap.
typedef uint i32;
typedef ulong i64;

// fmax and fmin drop a NaN.
static float larger(float a, float b) { return a > b || isnan(a) ? a : b; }
static float smaller(float a, float b) { return a < b || isnan(a) ? a : b; }

static ushort to_half(float x) {
    ushort bits;
    vstore_half_rte(x, 0, (half *)&bits);
    return isnan(x) ? 0x7e00 : bits;  // the usual NaN, whichever the device makes
}

static float from_half(ushort bits) { return vload_half(0, (const half *)&bits); }
static float4 from_halves(ushort4 bits) { return vloada_half4(0, (const half *)&bits); }

static ushort4 to_halves(float4 four) {
    ushort4 bits;
    vstorea_half4_rte(four, 0, (half *)&bits);
    return bits;
}

// `/` may be 2.5 units off. Its remainder, which fma gives exactly, leads to the right quotient or its neighbour.
static float exact_div(float a, float b) {
    const float rough = a / b;
    if (!isnormal(rough) || !isnormal(a) || !isnormal(b)) return rough;
    // Between 1 and 2, where no remainder underflows.
    const float top = as_float(as_int(a) & 0x7fffff | 0x3f800000);
    const float bottom = as_float(as_int(b) & 0x7fffff | 0x3f800000);
    const float first = top / bottom;
    const float near = first + fma(-first, bottom, top) / bottom;
    const float left = fma(-near, bottom, top);
    const float next = as_float(as_int(near) + (left > 0 ? 1 : -1));
    const float best = fabs(fma(-next, bottom, top)) < fabs(left) ? next : near;
    return as_float(as_int(rough) + (as_int(best) - as_int(first)));
}

// The built-in one may be 16 units off, even where the result is a small integer.
static float power(float base, float exponent) {
    if (!(exponent >= 0 && exponent < 16 && exponent == floor(exponent))) return pow(base, exponent);
    float result = 1;
    for (int bit = 0; bit < 4; bit++) {
        result = (int)exponent >> bit & 1 ? result * base : result;
        base *= base;
    }
    return result;
}

static i32 byte_dot(uint a, uint b) {
    const int4 products = convert_int4(as_char4(a)) * convert_int4(as_char4(b));
    return products.x + products.y + products.z + products.w;
}

static i64 whole_power(long base, long exponent) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    ulong result = 1;
    for (ulong square = base, rest = exponent; rest; rest >>= 1, square *= square) {
        result = rest & 1 ? result * square : result;
    }
    return result;
}

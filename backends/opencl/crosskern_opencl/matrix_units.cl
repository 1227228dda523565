
// NVIDIA's matrix units, from Ampere on, in inline PTX. A local pointer, as a number, is a shared address.
static void fetch_chunk(local uint *target, global const uint4 *source, uint bytes) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :: "r"((uint)(size_t)target), "l"((ulong)source), "r"(bytes) : "memory");
}

static void end_batch(void) { asm volatile("cp.async.commit_group;" ::: "memory"); }
static void wait_for_all_but_0(void) { asm volatile("cp.async.wait_group 0;" ::: "memory"); }
static void wait_for_all_but_1(void) { asm volatile("cp.async.wait_group 1;" ::: "memory"); }
static void wait_for_all_but_2(void) { asm volatile("cp.async.wait_group 2;" ::: "memory"); }

// Four blocks of 8 by 8 halves. Each thread names one of their rows.
static uint4 load_blocks(local uint *row) {
    uint a, b, c, d;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"((uint)(size_t)row) : "memory");
    return (uint4)(a, b, c, d);
}

static uint4 load_blocks_turned(local uint *row) {
    uint a, b, c, d;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"((uint)(size_t)row) : "memory");
    return (uint4)(a, b, c, d);
}

static float4 multiply_blocks(uint4 left, uint upper, uint lower, float4 sums) {
    float a = sums.x, b = sums.y, c = sums.z, d = sums.w;
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(a), "+f"(b), "+f"(c), "+f"(d)
                 : "r"(left.x), "r"(left.y), "r"(left.z), "r"(left.w), "r"(upper), "r"(lower));
    return (float4)(a, b, c, d);
}

static uint pack_halves(float low, float high) {
    uint word;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
}

// With the thread whose number differs in these bits.
static float exchange(float own, uint bits) {
    float other;
    asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=f"(other) : "f"(own), "r"(bits));
    return other;
}

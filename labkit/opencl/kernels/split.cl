// Gets an operand ready for cl.tensor: scale it, split it into float16 pairs, and pack it.
// A "line" is a row of A or a column of B. Its element k is at line * line_stride + k * k_stride.
#include "shift.h"

// The next kernels find the largest finite size in each line, as bits: positive floats sort as
// their bits do. Neighbouring items read neighbouring elements, whichever way the lines run.
int size_bits(float x)
{
    return fabs(x) < INFINITY ? as_int(fabs(x)) : 0;
}

// One work-group takes each row.
kernel void measure_rows(int K, global const float *in, global int *largest)
{
    local int in_row;
    int line = get_global_id(1), item = get_local_id(0), most = 0;
    if (item == 0) in_row = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    #pragma unroll 8
    for (int k = item; k < K; k += ITEMS) most = max(most, size_bits(in[line * K + k]));
    atomic_max(&in_row, most);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item == 0) largest[line] = in_row;
}

kernel void clear(int lines, global int *largest)
{
    if (get_global_id(0) < lines) largest[get_global_id(0)] = 0;
}

// Many groups share a column, so `largest` has to be cleared first.
kernel void measure_columns(int lines, int K, global const float *in, global int *largest)
{
    int line = get_global_id(0), first = get_global_id(1) * SHARE, most = 0;
    if (line >= lines || first >= K) return;
    #pragma unroll 8
    for (int k = first; k < first + SHARE; k++)
        most = max(most, k < K ? size_bits(in[k * lines + line]) : 0);
    atomic_max(largest + line, most);
}

// Each item makes what one lane of a warp holds of a 16 × 16 fragment: eight high halves and
// eight low ones. The hardware fixes which eight.
kernel void split(int lines, int K, int line_stride, int k_stride, int steps, int fragments,
                  int is_b, global const float *in, global const int *largest, global uint4 *out)
{
    int lane = get_global_id(0) % 32, step = get_global_id(0) / 32, fragment = get_global_id(1);
    if (step >= steps || fragment >= fragments) return;

    float x[8];
    #pragma unroll
    for (int i = 0; i < 8; i++) {
        int line = fragment * 16 + lane / 4 + i / 2 % 2 * 8;
        int k = step * 16 + lane % 4 * 2 + i % 2 + i / 4 * 8;
        x[i] = 0;
        if (line < lines && k < K)  // a power of two scales exactly, to the top of float16's range
            x[i] = ldexp(in[line * line_stride + k * k_stride], SHIFT(largest[line]));
    }

    // high + low carries 22 of float32's 24 bits. An infinity leaves a low half of NaN.
    uint4 high, low;
    vstore_half8_rte(vload8(0, x), 0, (private half *)&high);
    vstore_half8_rte(vload8(0, x) - vload_half8(0, (private half *)&high), 0, (private half *)&low);
    // A warp's four fragments for one step lie together. B's go in the order that pairs them up.
    out += ((fragment / 4 * steps + step) * 4 + fragment % 4) * 64 + lane;
    out[0] = is_b ? high.s0213 : high;
    out[32] = is_b ? low.s0213 : low;
}

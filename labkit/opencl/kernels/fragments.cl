// Lays a split operand out for cl.tensor, so that a warp loads each fragment in one contiguous run.
// Element k of a line is at line * line_stride + k * k_stride, and its low piece `low` further on.
// An item moves what one lane holds of a 16 × 16 fragment: eight halves, which the hardware fixes.
kernel void pack_fragments(int lines, int K, int line_stride, int k_stride, int low, int steps,
                           int fragments, int is_b, global const ushort *in, global uint4 *out)
{
    int lane = get_global_id(0) % 32, step = get_global_id(0) / 32, fragment = get_global_id(1);
    if (step >= steps || fragment >= fragments) return;

    // A warp's four fragments for one step lie together.
    out += ((fragment / 4 * steps + step) * 4 + fragment % 4) * 64 + lane;
    #pragma unroll
    for (int piece = 0; piece < 2; piece++) {
        ushort eight[8];
        #pragma unroll
        for (int i = 0; i < 8; i++) {
            int line = fragment * 16 + lane / 4 + i / 2 % 2 * 8;
            int k = step * 16 + lane % 4 * 2 + i % 2 + i / 4 * 8;
            eight[i] = line < lines && k < K ? in[line * line_stride + k * k_stride + piece * low] : 0;
        }
        uint4 pairs = as_uint4(vload8(0, eight));
        out[32 * piece] = is_b ? pairs.s0213 : pairs;  // B's go in the order that pairs them up
    }
}

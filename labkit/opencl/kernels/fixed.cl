// 8-bit fixed point on the reshaped operands. One item makes a 4 × 16 block of C.

// A product has twice the fraction bits. Drop half of them, to nearest with ties upward.
short16 times(short x, short16 y, int frac)
{
    return (x * y + (short)(1 << (frac - 1))) >> (short)frac;
}

short16 saturate8(short16 x)
{
    return clamp(x, (short)-128, (short)127);
}

kernel void fixed(int M, int N, int K, global const char *A, global const char *B,
                  global const char *old, global char *C, int frac, int alpha, int beta)
{
    int col = get_global_id(0) * 16, row = get_global_id(1) * 4;
    if (row >= M || col >= N) return;
    A += row * K;
    B += col * K;

    short16 totals[4] = {(short16)0, (short16)0, (short16)0, (short16)0};
    for (int k = 0; k < K; k++) {
        char4 a = vload4(k, A);
        short16 b = convert_short16(vload16(k, B));
        totals[0] = add_sat(totals[0], times(a.s0, b, frac));
        totals[1] = add_sat(totals[1], times(a.s1, b, frac));
        totals[2] = add_sat(totals[2], times(a.s2, b, frac));
        totals[3] = add_sat(totals[3], times(a.s3, b, frac));
    }

    int lanes = min(16, N - col);
    for (int i = 0; i < min(4, M - row); i++) {
        int first = (row + i) * N + col;
        short piece[16] = {0};
        short16 result = saturate8(times(alpha, saturate8(totals[i]), frac));
        if (beta != 0) {
            for (int lane = 0; lane < lanes; lane++) piece[lane] = old[first + lane];
            result = saturate8(result + saturate8(times(beta, vload16(0, piece), frac)));
        }
        vstore16(result, 0, piece);
        for (int lane = 0; lane < lanes; lane++) C[first + lane] = piece[lane];
    }
}

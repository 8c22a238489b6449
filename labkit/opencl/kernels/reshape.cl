// The two reshapes. They move bits, so T is the unsigned integer of the element's width.

// Four rows become one, so that a column of four is contiguous.
kernel void interleave_4x4(int M, int K, global const T *A, global T *out)
{
    int k = get_global_id(0), block = get_global_id(1);
    if (k >= K || 4 * block >= M) return;

    for (int lane = 0; lane < 4; lane++) {
        int row = 4 * block + lane;
        out[(block * K + k) * 4 + lane] = row < M ? A[row * K + k] : 0;
    }
}

// A strip of W columns, 16 bytes, becomes one row, so that walking down the strip is contiguous.
kernel void transpose_1xw(int K, int N, global const T *B, global T *out)
{
    const int W = 16 / sizeof(T);
    int strip = get_global_id(0), k = get_global_id(1);
    if (W * strip >= N || k >= K) return;

    for (int lane = 0; lane < W; lane++) {
        int col = W * strip + lane;
        out[(strip * K + k) * W + lane] = col < N ? B[k * N + col] : 0;
    }
}

// Square tiles, with EACH sums for each work-item. If VARIABLE, the compiler does not know how many,
// and cannot keep them in registers.
kernel void matmul(int M, int N, int K, global const float *A, global const float *B, global float *C)
{
    local float a[TILE][TILE], b[TILE][TILE];
    int x = get_local_id(0), y = get_local_id(1), each = VARIABLE ? TILE / get_local_size(1) : EACH;
    int row = get_group_id(1) * TILE + y, col = get_group_id(0) * TILE + x;
    float sums[VARIABLE ? TILE : EACH];
    for (int w = 0; w < each; w++) sums[w] = 0;
    for (int k0 = 0; k0 < K; k0 += TILE) {
        for (int w = 0; w < each; w++) {
            a[y + w * (TILE / EACH)][x] = A[(row + w * (TILE / EACH)) * K + k0 + x];
            b[y + w * (TILE / EACH)][x] = B[(k0 + y + w * (TILE / EACH)) * N + col];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < TILE; k++)
            for (int w = 0; w < each; w++) sums[w] += a[y + w * (TILE / EACH)][k] * b[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    for (int w = 0; w < each; w++) C[(row + w * (TILE / EACH)) * N + col] = sums[w];
}

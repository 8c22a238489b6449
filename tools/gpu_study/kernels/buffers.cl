// Square tiles in two buffers, with one barrier for each step.
kernel void matmul(int M, int N, int K, global const float *A, global const float *B, global float *C)
{
    local float a[2][TILE][TILE], b[2][TILE][TILE];
    int x = get_local_id(0), y = get_local_id(1), row = get_global_id(1), col = get_global_id(0);
    float sum = 0, next_a = A[row * K + x], next_b = B[y * N + col];
    int k0 = 0;
    while (k0 < K) {
        int side = k0 / TILE % 2;
        a[side][y][x] = next_a;
        b[side][y][x] = next_b;
        barrier(CLK_LOCAL_MEM_FENCE);
        k0 += TILE;
        if (k0 < K) next_a = A[row * K + k0 + x], next_b = B[(k0 + y) * N + col];
        for (int k = 0; k < TILE; k++) sum += a[side][y][k] * b[side][k][x];
    }
    C[row * N + col] = sum;
}

// EACH sums in a column for each thread. With ROLLED, the loop over them is not unrolled, so they
// have an index and cannot be in registers. With VARIABLE, only a run knows that loop's length.
__global__ void matmul(int M, int N, int K, const float *A, const float *B, float *C) {
    __shared__ float a[32][32], b[32][32];
    int x = threadIdx.x, y = threadIdx.y * EACH, each = VARIABLE ? 32 / blockDim.y : EACH;
    int row = blockIdx.y * 32 + y, col = blockIdx.x * 32 + x;
    float sums[EACH] = {};
    for (int k0 = 0; k0 < K; k0 += 32) {
        for (int i = 0; i < EACH; i++) {
            a[y + i][x] = A[(row + i) * K + k0 + x];
            b[y + i][x] = B[(k0 + y + i) * N + col];
        }
        __syncthreads();
        for (int k = 0; k < 32; k++) {
            float value = b[k][x];
#if ROLLED
            #pragma unroll 1
#endif
            for (int i = 0; i < each; i++) sums[i] += a[y + i][k] * value;
        }
        __syncthreads();
    }
    for (int i = 0; i < EACH; i++) C[(row + i) * N + col] = sums[i];
}

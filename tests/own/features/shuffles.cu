// labkit: local=(32, 2), grid=lambda m, n: (32 * n, m)
// A warp computes one element, and adds its lanes' sums with shuffles.
__global__ void matmul(int M, int N, int K, const float *A, const float *B, float *C) {
    int lane = threadIdx.x, col = blockIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    if (row >= M) return;
    float total = 0;
    for (int k = lane; k < K; k += warpSize) total += A[row * K + k] * B[k * N + col];
    total += __shfl_xor_sync(~0u, total, 16);
    for (int by = 8; by > 0; by /= 2) total += __shfl_down_sync(~0u, total, by, 16);
    total = __shfl_up_sync(~0u, __shfl_sync(~0u, total, 0), 3);
    if (__ballot_sync(~0u, lane % 2) == 0xaaaaaaaa && lane == 7) C[row * N + col] = total;
}

// labkit: local=(32, 2), grid=lambda m, n: (32 * n, m)
// A warp computes one element, and adds its lanes' sums in shared memory.
__global__ void matmul(int M, int N, int K, const float *A, const float *B, float *C) {
    __shared__ float sums[2][32];
    int lane = threadIdx.x, col = blockIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    if (row >= M) return;
    float *own = sums[threadIdx.y], total = 0;
    for (int k = lane; k < K; k += 32) total += A[row * K + k] * B[k * N + col];
    own[lane] = total;
    for (int by = 16; by > 0; by /= 2) {
        __syncwarp();
        if (lane < by) own[lane] += own[lane + by];
    }
    if (lane == 0) C[row * N + col] = own[0];
}

// labkit: local=(4, 4, 2), grid=lambda m, n: (n, m, 4), accumulate=True
// K is split among four threads in two blocks, which add with atomics.
__global__ void matmul(int M, int N, int K, const float *A, const float *B, float *C) {
    __shared__ float sums[4][4];
    int col = blockIdx.x * 4 + threadIdx.x, row = blockIdx.y * 4 + threadIdx.y;
    float *sum = &sums[threadIdx.y][threadIdx.x];
    if (row >= M || col >= N) return;
    if (threadIdx.z == 0) *sum = 0;
    __syncthreads(); // cleared
    for (int k = blockIdx.z * 2 + threadIdx.z; k < K; k += 4) atomicAdd(sum, A[row * K + k] * B[k * N + col]);
    __syncthreads();
    if (threadIdx.z == 0) atomicAdd(&C[row * N + col], *sum);
}

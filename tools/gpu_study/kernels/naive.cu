// One thread for each element. With DOWN, neighbouring threads take neighbouring rows.
__global__ void matmul(int M, int N, int K, const float *A, const float *B, float *C) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    int row = DOWN ? x : y, col = DOWN ? y : x;
    if (row >= M || col >= N) return;
#if IN_PLACE
    C[row * N + col] = 0;
    for (int k = 0; k < K; k++) C[row * N + col] += A[row * K + k] * B[k * N + col];
#else
    float sum = 0;
    for (int k = 0; k < K; k++) sum += A[row * K + k] * B[k * N + col];
    C[row * N + col] = sum;
#endif
}

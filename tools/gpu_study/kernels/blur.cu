// The sum of each element and the WIDTH - 1 after it in its row.
__global__ void blur(int M, int N, const float *A, float *B) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    int row = DOWN ? x : y, col = DOWN ? y : x;
    float sum = 0;
    for (int i = 0; i < WIDTH; i++) sum += A[row * N + (col + i) % N];
    B[row * N + col] = sum;
}

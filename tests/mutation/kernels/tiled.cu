__global__ void matmul(int M, int N, int K, const float *A, const float *B, float *C)
{
    __shared__ float a_tile[TILE][TILE];
    __shared__ float b_tile[TILE][TILE];
    int x = threadIdx.x, y = threadIdx.y;
    int row = blockIdx.y * TILE + y;
    int col = blockIdx.x * TILE + x;
    float total = 0;
    for (int t = 0; t < (K + TILE - 1) / TILE; t++) {
        if (row < M && t * TILE + x < K)
            a_tile[y][x] = A[row * K + t * TILE + x];
        else
            a_tile[y][x] = 0;
        if (col < N && t * TILE + y < K)
            b_tile[y][x] = B[(t * TILE + y) * N + col];
        else
            b_tile[y][x] = 0;
        __syncthreads();
        for (int k = 0; k < TILE; k++)
            total += a_tile[y][k] * b_tile[k][x];
        __syncthreads();
    }
    if (row < M && col < N)
        C[row * N + col] = total;
}

// WAY 0 reads rows and writes columns, 1 does the opposite, and 2 goes through a tile.
__global__ void transpose(int M, int N, const float *A, float *B) {
    int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 32 + threadIdx.y;
#if WAY == 2
    __shared__ float tile[32][32 + PAD];
    for (int i = 0; i < 32; i += ROWS) tile[threadIdx.y + i][threadIdx.x] = A[(y + i) * N + x];
    __syncthreads();
    x = blockIdx.y * 32 + threadIdx.x, y = blockIdx.x * 32 + threadIdx.y;
    for (int i = 0; i < 32; i += ROWS) B[(y + i) * M + x] = tile[threadIdx.x][threadIdx.y + i];
#else
    for (int i = 0; i < 32; i += ROWS)
        if (WAY == 0) B[x * M + y + i] = A[(y + i) * N + x];
        else B[(y + i) * M + x] = A[x * N + y + i];
#endif
}

__global__ void matmul(int M, int N, int K, const float *A, const float *B, float *C)
{
    __shared__ float a_tile[TILE * DEPTH];
    __shared__ float b_tile[DEPTH * TILE];
    int row0 = blockIdx.y * TILE, col0 = blockIdx.x * TILE;
    int tile_row = threadIdx.x / TILE * ROWS, tile_col = threadIdx.x % TILE;
    float total[ROWS] = {0};
    for (int k0 = 0; k0 < K; k0 += DEPTH) {
        for (int at = threadIdx.x; at < TILE * DEPTH; at += blockDim.x) {
            int i = at / DEPTH, k = at % DEPTH;
            a_tile[at] = row0 + i < M && k0 + k < K ? A[(row0 + i) * K + k0 + k] : 0;
        }
        for (int at = threadIdx.x; at < DEPTH * TILE; at += blockDim.x) {
            int k = at / TILE, j = at % TILE;
            b_tile[at] = k0 + k < K && col0 + j < N ? B[(k0 + k) * N + col0 + j] : 0;
        }
        __syncthreads();
        for (int k = 0; k < DEPTH; k++) {
            float b = b_tile[k * TILE + tile_col];
            for (int i = 0; i < ROWS; i++)
                total[i] += a_tile[(tile_row + i) * DEPTH + k] * b;
        }
        __syncthreads();
    }
    for (int i = 0; i < ROWS; i++) {
        int row = row0 + tile_row + i, col = col0 + tile_col;
        if (row < M && col < N) C[row * N + col] = total[i];
    }
}

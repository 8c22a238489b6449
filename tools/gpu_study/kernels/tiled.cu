// Square tiles. FLIP stores B's tile transposed, and DOWN puts neighbouring threads in a column.
__global__ void matmul(int M, int N, int K, const REAL *A, const REAL *B, REAL *C) {
    __shared__ REAL a[TILE][TILE + PAD], b[TILE][TILE + PAD];
    int r = DOWN ? threadIdx.x : threadIdx.y, c = DOWN ? threadIdx.y : threadIdx.x;
    int row = blockIdx.y * TILE + r, col = blockIdx.x * TILE + c;
    REAL sum = 0;
    for (int t = 0; t < (K + TILE - 1) / TILE; t++) {
        a[r][c] = row < M && t * TILE + c < K ? A[row * K + t * TILE + c] : 0;
        (FLIP ? b[c][r] : b[r][c]) = col < N && t * TILE + r < K ? B[(t * TILE + r) * N + col] : 0;
        __syncthreads();
        for (int k = 0; k < TILE; k++) sum += a[r][k] * (FLIP ? b[c][k] : b[k][c]);
        __syncthreads();
    }
    if (row < M && col < N) C[row * N + col] = sum;
}

// A register tile of TM × TN. With SPREAD, a thread's sums lie apart, between other threads'.
// With FLIP, A's tile is stored transposed.
#define THREADS (BM / TM * (BN / TN))
#define ROW(i) (SPREAD ? y + (i) * (BM / TM) : y * TM + (i))
#define COL(j) (SPREAD ? x + (j) * (BN / TN) : x * TN + (j))
#define A_AT(row, k) a[FLIP ? (k) * BM + (row) : (row) * BK + (k)]

__global__ void __launch_bounds__(THREADS)
matmul(int M, int N, int K, const float *A, const float *B, float *C) {
    __shared__ float a[BM * BK], b[BK * BN];
    int x = threadIdx.x % (BN / TN), y = threadIdx.x / (BN / TN);
    A += blockIdx.y * BM * K;
    B += blockIdx.x * BN;
    C += blockIdx.y * BM * N + blockIdx.x * BN;
    float sums[TM][TN] = {};
    for (int done = 0; done < K; done += BK, A += BK, B += BK * N) {
        for (int first = 0; first < BM * BK; first += THREADS) {
            int at = first + threadIdx.x;
            A_AT(at / BK, at % BK) = A[at / BK * K + at % BK];
        }
        for (int first = 0; first < BK * BN; first += THREADS) {
            int at = first + threadIdx.x;
            b[at] = B[at / BN * N + at % BN];
        }
        __syncthreads();
        for (int k = 0; k < BK; k++) {
            float column[TM], row[TN];
            for (int i = 0; i < TM; i++) column[i] = A_AT(ROW(i), k);
            for (int j = 0; j < TN; j++) row[j] = b[k * BN + COL(j)];
            for (int i = 0; i < TM; i++)
                for (int j = 0; j < TN; j++) sums[i][j] += column[i] * row[j];
        }
        __syncthreads();
    }
    for (int i = 0; i < TM; i++)
        for (int j = 0; j < TN; j++) C[ROW(i) * N + COL(j)] = sums[i][j];
}

// Each warp has a compact part of the block's tile, and each thread TM × TN sums in it. Every
// access to global memory has a test for the edge.
#define WARPS_ACROSS (BN / (8 * TN))
#define THREADS (BM * BN / (TM * TN))

__global__ void matmul(int M, int N, int K, const float *__restrict__ A, const float *__restrict__ B, float *C) {
    __shared__ float a[BK][BM + PAD], b[BK][BN];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int top = (warp / WARPS_ACROSS * 4 + lane / 8) * TM, left = (warp % WARPS_ACROSS * 8 + lane % 8) * TN;
    const int row0 = blockIdx.y * BM, col0 = blockIdx.x * BN;
    float sums[TM * TN] = {0.0f};
    for (int tile = 0; tile * BK < K; ++tile) {
        for (int at = threadIdx.x; at < BM * BK; at += THREADS) {
            int row = row0 + at / BK, k = tile * BK + at % BK;
            a[at % BK][at / BK] = row < M && k < K ? A[row * K + k] : 0.0f;
        }
        for (int at = threadIdx.x; at < BK * BN; at += THREADS) {
            int k = tile * BK + at / BN, col = col0 + at % BN;
            b[at / BN][at % BN] = k < K && col < N ? B[k * N + col] : 0.0f;
        }
        __syncthreads();
        #pragma unroll
        for (int k = 0; k < BK; ++k)
            for (int i = 0; i < TM; ++i)
                for (int j = 0; j < TN; ++j) sums[i * TN + j] += a[k][top + i] * b[k][left + j];
        __syncthreads();
    }
    for (int i = 0; i < TM; ++i)
        for (int j = 0; j < TN; ++j)
            if (row0 + top + i < M && col0 + left + j < N) C[(row0 + top + i) * N + col0 + left + j] = sums[i * TN + j];
}

// A register tile of 8 × 8 that moves vectors of four. With BUFFERS = 2, the next tiles are fetched
// while these are multiplied.
#define THREADS (TILE * TILE / 64)
#define FETCHES (TILE * BK / 4 / THREADS)
#define FOUR(x) (*(float4 *)&(x))

__global__ void __launch_bounds__(THREADS)
matmul(int M, int N, int K, const float *A, const float *B, float *C) {
    __shared__ __align__(16) float a[BUFFERS][BK][TILE], b[BUFFERS][BK][TILE];
    int x = threadIdx.x % (TILE / 8) * 4, y = threadIdx.x / (TILE / 8) * 4;
    int row0 = blockIdx.y * TILE, col0 = blockIdx.x * TILE;
    __align__(16) float sums[8][8] = {}, column[8], row[8];
    float4 next_a[FETCHES], next_b[FETCHES];

    auto fetch = [&](int k0) {
        for (int f = 0; f < FETCHES; f++) {
            int at = 4 * (f * THREADS + threadIdx.x);
            next_a[f] = FOUR(A[(row0 + at / BK) * K + k0 + at % BK]);
            next_b[f] = FOUR(B[(k0 + at / TILE) * N + col0 + at % TILE]);
        }
    };
    auto keep = [&](int side) {
        for (int f = 0; f < FETCHES; f++) {
            int at = 4 * (f * THREADS + threadIdx.x);
            a[side][at % BK][at / BK] = next_a[f].x;
            a[side][at % BK + 1][at / BK] = next_a[f].y;
            a[side][at % BK + 2][at / BK] = next_a[f].z;
            a[side][at % BK + 3][at / BK] = next_a[f].w;
            FOUR(b[side][at / TILE][at % TILE]) = next_b[f];
        }
    };

    if (BUFFERS == 2) fetch(0), keep(0), __syncthreads();
    for (int k0 = 0, side = 0; k0 < K; k0 += BK, side = (side + 1) % BUFFERS) {
        if (BUFFERS == 1) fetch(k0), keep(0), __syncthreads();
        else if (k0 + BK < K) fetch(k0 + BK);
        #pragma unroll
        for (int k = 0; k < BK; k++) {
            for (int part = 0; part < 2; part++) {
                FOUR(column[4 * part]) = FOUR(a[side][k][y + part * TILE / 2]);
                FOUR(row[4 * part]) = FOUR(b[side][k][x + part * TILE / 2]);
            }
            for (int i = 0; i < 8; i++)
                for (int j = 0; j < 8; j++) sums[i][j] += column[i] * row[j];
        }
        if (BUFFERS == 2 && k0 + BK < K) keep(side ^ 1);
        __syncthreads();
    }
    for (int i = 0; i < 8; i++)
        for (int part = 0; part < 2; part++)
            FOUR(C[(row0 + y + i % 4 + i / 4 * TILE / 2) * N + col0 + x + part * TILE / 2]) = FOUR(sums[i][4 * part]);
}

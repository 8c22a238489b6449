// labkit: local=(64, 1), grid=lambda m, n: (2 * n, m // 16), multiple=16
// Tensor cores. A warp computes a tile of 16 × 16.
#include <cuda_fp16.h>
#include <mma.h>
using namespace nvcuda;

__global__ void matmul(int M, int N, int K, const half *A, const half *B, float *C) {
    int col = (blockIdx.x * blockDim.x + threadIdx.x) / warpSize * 16, row = blockIdx.y * 16;
    if (col >= N) return;
    wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> a;
    wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::row_major> b;
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> sums;
    wmma::fill_fragment(sums, 0.0f);
    for (int k = 0; k < K; k += 16) {
        wmma::load_matrix_sync(a, A + row * K + k, K);
        wmma::load_matrix_sync(b, B + k * N + col, N);
        for (int i = 0; i < a.num_elements; i++) a.x[i] = a.x[i] + a.x[i];
        wmma::mma_sync(sums, a, b, sums);
    }
    for (int i = 0; i < sums.num_elements; i++) sums.x[i] /= 2;
    wmma::store_matrix_sync(C + row * N + col, sums, N, wmma::mem_row_major);
}

// labkit: multiple=(1, 2, 1), grid=lambda m, n: (n // 2, m)
// half and half2. A thread computes two neighbours, and adds in float.
#include <cuda_fp16.h>

__global__ void matmul(int M, int N, int K, const half *A, const half *B, half *C) {
    int col = 2 * (blockIdx.x * blockDim.x + threadIdx.x), row = blockIdx.y * blockDim.y + threadIdx.y;
    if (row >= M || col >= N) return;
    float2 total = {0, 0};
    for (int k = 0; k < K; k++) {
        half2 b = *reinterpret_cast<const half2 *>(&B[k * N + col]);
        float2 terms = __half22float2(__hmul2(__half2half2(A[row * K + k]), b));
        total.x += terms.x;
        total.y += terms.y;
    }
    *reinterpret_cast<half2 *>(&C[row * N + col]) = __float22half2_rn(total);
}

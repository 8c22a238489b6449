// labkit: local=lambda BM, BN, TM: BM * BN // TM, multiple=(64, 64, 8), BM=64, BN=64, BK=8, TM=8
// labkit: grid=lambda m, n, BM, BN, TM: (n // BN * BM * BN // TM, m // BM)
#include <cassert>
#include <cuda_runtime.h>

#define DIV_UP(a, b) (((a) + (b) - 1) / (b))

template <const int BM, const int BN, const int BK, const int TM>
__global__ void strips(int M, int N, int K, const float *A, const float *B, float *C) {
  __shared__ float a_tile[BM * BK], b_tile[BK * BN];
  assert(BM * BK == blockDim.x);
  static_assert(BM % TM == 0, "a strip must fit");
  const int x = threadIdx.x % BN, y = threadIdx.x / BN;
  const float *a = A + blockIdx.y * BM * K, *b = &B[blockIdx.x * BN];
  float *c;
  c = C + blockIdx.y * BM * N + blockIdx.x * BN;

  float sums[TM] = {0.0};
  for (uint done = 0; done < K; done += BK, a += BK, b += BK * N) {
    a_tile[threadIdx.x] = a[threadIdx.x / BK * K + threadIdx.x % BK];
    b_tile[threadIdx.x] = b[y * N + x];
    __syncthreads();
    for (uint k = 0; k < BK; ++k) {
      float factor = b_tile[k * BN + x];
#pragma unroll
      for (uint i = 0; i < TM; ++i) sums[i] += a_tile[(y * TM + i) * BK + k] * factor;
    }
    __syncthreads();
  }
  for (uint i = 0; i < TM; ++i) c[(y * TM + i) * N + x] = sums[i];
}

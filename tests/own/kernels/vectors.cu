// labkit: local=256, grid=lambda m, n: (n // 128 * 256, m // 128), multiple=(128, 128, 8)
// labkit: BM=128, BN=128, BK=8, TM=8, TN=8
#include <cassert>
#include <cuda_runtime.h>

#define DIV_UP(a, b) (((a) + (b) - 1) / (b))
#define FOUR(x) (reinterpret_cast<float4 *>(&(x))[0])

template <const int BM, const int BN, const int BK, const int TM, const int TN>
__global__ void __launch_bounds__((BM * BN) / (TM * TN), 1)
    vectors(int M, int N, int K, float alpha, float *A, float *B, float beta, float *C) {
  constexpr int ACROSS = BN / TN;
  const uint THREADS = BM * BN / (TM * TN);
  assert(THREADS == blockDim.x);
  const int x = threadIdx.x % ACROSS, y = threadIdx.x / ACROSS;
  __shared__ float a_tile[BK * BM];
  __shared__ __align__(16) float b_tile[BK * BN];
  A += blockIdx.y * BM * K;
  B += blockIdx.x * BN;
  C += blockIdx.y * BM * N + blockIdx.x * BN;
  const uint a_row = threadIdx.x / (BK / 4), a_col = threadIdx.x % (BK / 4) * 4;
  const uint b_row = threadIdx.x / (BN / 4), b_col = threadIdx.x % (BN / 4) * 4;

  float sums[TM * TN] = {0.0};
  float column[TM] = {}, row[TN];
  for (uint done = 0; done < K; done += BK) {
    float4 four = reinterpret_cast<float4 *>(&A[a_row * K + a_col])[0];
    a_tile[(a_col + 0) * BM + a_row] = four.x;
    a_tile[(a_col + 1) * BM + a_row] = four.y;
    a_tile[(a_col + 2) * BM + a_row] = four.z;
    a_tile[(a_col + 3) * BM + a_row] = four.w;
    FOUR(b_tile[b_row * BN + b_col]) = FOUR(B[b_row * N + b_col]);
    __syncthreads();
    A += BK;
    B += BK * N;
    for (uint k = 0; k < BK; ++k) {
      for (uint i = 0; i < TM; ++i) column[i] = a_tile[k * BM + y * TM + i];
      for (uint j = 0; j < TN; j += 4) FOUR(row[j]) = FOUR(b_tile[k * BN + x * TN + j]);
      for (uint i = 0; i < TM; ++i)
        for (uint j = 0; j < TN; ++j) sums[i * TN + j] += column[i] * row[j];
    }
    __syncthreads();
  }
  for (uint i = 0; i < TM; ++i) {
    for (uint j = 0; j < TN; j += 4) {
      float4 &target = reinterpret_cast<float4 &>(C[(y * TM + i) * N + x * TN + j]);
      const float *s = sums + i * TN + j;
      float4 old = target;
      target = make_float4(alpha * s[0] + beta * old.x, alpha * s[1] + beta * old.y,
                           alpha * s[2] + beta * old.z, alpha * s[3] + beta * old.w);
    }
  }
}

// labkit: local=256, grid=lambda m, n: (m // 16 * 256, n // 16), multiple=16, SIDE=16
#include <cassert>
#include <cuda_runtime.h>

#define DIV_UP(a, b) (((a) + (b) - 1) / (b))

template <const int SIDE>
__global__ void walking(int M, int N, int K, float alpha, const float *A, const float *B,
                        float beta, float *C) {
  __shared__ float a_tile[SIDE * SIDE];
  __shared__ float b_tile[SIDE * SIDE];
  const uint x = threadIdx.x % SIDE, y = threadIdx.x / SIDE;

  A += blockIdx.x * SIDE * K;
  B += blockIdx.y * SIDE;
  C += blockIdx.x * SIDE * N + blockIdx.y * SIDE;
  float sum = 0.0;
  for (int done = 0; done < K; done += SIDE) {
    a_tile[y * SIDE + x] = A[y * K + x];
    b_tile[y * SIDE + x] = B[y * N + x];
    __syncthreads(); // filled
    A += SIDE;
    B += SIDE * N;
    for (int k = 0; k < SIDE; ++k) sum += a_tile[y * SIDE + k] * b_tile[k * SIDE + x];
    __syncthreads(); // used
  }
  C[y * N + x] = alpha * sum + beta * C[y * N + x];
}

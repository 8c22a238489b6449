// labkit: local=(8, 8), T="double"
#include <algorithm>
#include <cstdint>

namespace steps {
constexpr int SIDE = 8;
using index = std::int64_t;

__host__ __device__ constexpr int pieces(int length, int size) { return (length + size - 1) / size; }

template <typename T, int WIDTH>
__device__ __forceinline__ void fetch(T tile[][WIDTH], const T *__restrict__ from, index rows,
                                      index cols, index row, index col) {
  tile[threadIdx.y][threadIdx.x] = row < rows && col < cols ? __ldg(&from[row * cols + col]) : T(0);
}

template <typename T>
__device__ void add(T &sum, const T *x, const T *y, int count, int stride = 1) {
  for (int k = 0, at = 0; k < count; k++, at += stride) sum = fma(x[k], y[at], sum);
}
}  // namespace steps
using namespace steps;

template <typename T, int PAD = 1>
__global__ void kernel(const T *d_A, const T *d_B, T *d_C, size_t m, long long k, unsigned n) {
  __shared__ T left[SIDE][SIDE + PAD], right[SIDE][SIDE];
  const steps::index row = static_cast<steps::index>(blockIdx.y) * SIDE + threadIdx.y;
  const steps::index col = (steps::index)blockIdx.x * SIDE + threadIdx.x;
  T local{};
  for (int t = 0; t < pieces(k, SIDE); t++) {
    steps::fetch<T, SIDE + PAD>(left, d_A, m, k, row, t * SIDE + threadIdx.x);
    fetch<T, SIDE>(right, d_B, k, n, t * SIDE + threadIdx.y, col);
    __syncthreads();
    add(local, left[threadIdx.y], &right[0][threadIdx.x], min(SIDE, int(k - t * SIDE)), SIDE);
    __syncthreads();
  }
  if (row < m && col < n) d_C[row * n + col] = local;
}

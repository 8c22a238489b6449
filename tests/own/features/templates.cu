// labkit: local=(8, 8), TILE=8
// Templates, overloads and namespaces. Each overload gives another result.
namespace small { constexpr int PAD = 1; }
namespace large { constexpr int PAD = 5; }

namespace steps {
__device__ int times(int x, int y) { return 0; }
__device__ float times(float x, float y) { return x * y; }

template <int LEFT> __device__ float dot(const float *row, const float *column, int stride) {
    if constexpr (LEFT == 0) return 0;
    else return times(*row, *column) + dot<LEFT - 1>(row + 1, column + stride, stride);
}

template <int TILE, typename T = float>
__global__ void matmul(int M, int N, int K, const T *A, const T *B, T *C) {
    __shared__ T a[TILE][TILE + small::PAD], b[TILE][TILE + large::PAD];
    int x = threadIdx.x, y = threadIdx.y, col = blockIdx.x * TILE + x, row = blockIdx.y * TILE + y;
    T total = 0;
    for (int k = 0; k < K; k += TILE) {
        a[y][x] = row < M && k + x < K ? A[row * K + k + x] : 0;
        b[y][x] = col < N && k + y < K ? B[(k + y) * N + col] : 0;
        __syncthreads();
        total += dot<TILE>(a[y], &b[0][x], TILE + large::PAD);
        __syncthreads();
    }
    if (row < M && col < N) C[row * N + col] = total;
}
}

// labkit: local=(4, 4), multiple=(1, 1, 4), memory=lk.Local(64)
// Dynamic shared memory that is declared as bytes, and int8 with sums in int32.
#include <cstdint>

__global__ void matmul(int M, int N, int K, const int8_t *A, const int8_t *B, int *C) {
    extern __shared__ char memory[];
    int *total = reinterpret_cast<int *>(memory) + threadIdx.y * 4 + threadIdx.x;
    int col = blockIdx.x * 4 + threadIdx.x, row = blockIdx.y * 4 + threadIdx.y;
    if (row >= M || col >= N) return;
    *total = 0;
    for (int k = 0; k < K; k += 4) {
        char4 b = make_char4(B[k * N + col], B[(k + 1) * N + col], B[(k + 2) * N + col], B[(k + 3) * N + col]);
        *total = __dp4a(*(const int *)&A[row * K + k], *(int *)&b, *total);
    }
    C[row * N + col] = *total;
}

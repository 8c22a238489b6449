// labkit: local=(4, 4)
// Structs with methods, a lambda, auto, and __shared__ inside a helper.
template <class T> struct Matrix {
    T *data;
    int rows, cols;
    __device__ bool has(int row, int col) const { return row < rows && col < cols; }
    __device__ T &operator()(int row, int col) const { return data[row * cols + col]; }
};

struct Tiles {
    float a[4][4];
    char gap;
    float b[4][5];
};

__device__ Tiles &tiles_of_block() {
    __shared__ Tiles tiles;
    return tiles;
}

__global__ void matmul(int M, int N, int K, const float *A, const float *B, float *C) {
    Matrix<const float> a{A, M, K}, b{B, K, N};
    Matrix<float> c{C, M, N};
    auto x = threadIdx.x, y = threadIdx.y;
    int row = blockIdx.y * 4 + y, col = blockIdx.x * 4 + x;
    auto &own = tiles_of_block();
    auto or_zero = [](auto matrix, int i, int j) { return matrix.has(i, j) ? matrix(i, j) : 0.0f; };
    float total = 0;
    auto add = [&](int k) { total += own.a[y][k] * own.b[k][x]; };
    for (int k0 = 0; k0 < K; k0 += 4) {
        own.a[y][x] = or_zero(a, row, k0 + x);
        own.b[y][x] = or_zero(b, k0 + y, col);
        __syncthreads();
        for (int k = 0; k < 4; k++) add(k);
        __syncthreads();
    }
    if (c.has(row, col)) c(row, col) = total;
}

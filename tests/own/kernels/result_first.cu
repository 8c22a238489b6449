// labkit: local=(8, 8), multiple=8, SIDE=8
template <int SIDE> __global__ void tiled(float *C, float *A, float *B, int wA, int wB) {
  int x = threadIdx.x, y = threadIdx.y;
  float sum = 0;
  for (int a = wA * SIDE * blockIdx.y, end = a + wA, b = SIDE * blockIdx.x; a < end;
       a += SIDE, b += SIDE * wB) {
    __shared__ float left[SIDE][SIDE];
    __shared__ float right[SIDE][SIDE];
    left[y][x] = A[a + wA * y + x];
    right[y][x] = B[b + wB * y + x];
    __syncthreads();
#pragma unroll
    for (int k = 0; k < SIDE; ++k) {
      sum += left[y][k] * right[k][x];
    }
    __syncthreads();
  }
  C[wB * (SIDE * blockIdx.y + y) + SIDE * blockIdx.x + x] = sum;
}

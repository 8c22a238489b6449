// labkit: local=(8, 8), tiles=lk.Local(2 * 8 * 8 * 4)
extern "C" __global__ void dynamic(const int *a, const int *b, int *c, int M, int N, int K) {
  extern __shared__ int tiles[];
  const int side = blockDim.x, x = threadIdx.x, y = threadIdx.y;
  int *a_tile = tiles;
  int (*b_tile)[8] = (int (*)[8])&tiles[side * side];
  int row = blockIdx.y * side + y, col = blockIdx.x * side + x, sum = 0;
  for (int done = 0; done < side * ceil(K / (float)side); done += side) {
    a_tile[y * side + x] = row < M && done + x < K ? a[row * K + done + x] : 0;
    b_tile[y][x] = col < N && done + y < K ? b[(done + y) * N + col] : 0;
    __syncthreads();
    for (int k = 0; k < side; k++) sum += a_tile[y * side + k] * b_tile[k][x];
    __syncthreads();
  }
  if (row < M && col < N) c[row * N + col] = sum;
}

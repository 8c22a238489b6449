// Neighbouring work-items take neighbouring columns, so one memory request serves them all.
kernel void matmul(int M, int N, int K, global const T *A, global const T *B, global T *C)
{
    int col = get_global_id(0);
    int row = get_global_id(1);
    if (row >= M || col >= N) return;  // the grid is rounded up to whole work-groups

    T total = ZERO;
    for (int k = 0; k < K; k++)
        total += A[row * K + k] * B[k * N + col];
    C[row * N + col] = total;
}

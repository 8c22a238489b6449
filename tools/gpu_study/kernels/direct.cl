// A register tile of TM × TN, read straight from global memory.
kernel void matmul(int M, int N, int K, global const float *A, global const float *B, global float *C)
{
    int row = get_global_id(1) * TM;
    int col = SPREAD ? get_group_id(0) * get_local_size(0) * TN + get_local_id(0) : get_global_id(0) * TN;
    int stride = SPREAD ? get_local_size(0) : 1;
    float sums[TM][TN];
    for (int i = 0; i < TM; i++)
        for (int j = 0; j < TN; j++) sums[i][j] = 0;
    for (int k = 0; k < K; k++)
        for (int i = 0; i < TM; i++)
            for (int j = 0; j < TN; j++) sums[i][j] += A[(row + i) * K + k] * B[k * N + col + j * stride];
    for (int i = 0; i < TM; i++)
        for (int j = 0; j < TN; j++) C[(row + i) * N + col + j * stride] = sums[i][j];
}

// Each work-item computes a part of a row of C or, with DOWN, of a column. That makes few groups.
kernel void matmul(int M, int N, int K, global const float *A, global const float *B, global float *C)
{
    int own = get_global_id(0), length = (DOWN ? M : N) / PARTS, first = get_global_id(1) * length;
    for (int other = first; other < first + length; other++) {
        int row = DOWN ? other : own, col = DOWN ? own : other;
        float sum = 0;
        for (int k = 0; k < K; k++) sum += A[row * K + k] * B[k * N + col];
        C[row * N + col] = sum;
    }
}

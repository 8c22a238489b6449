// Each work-item copies a row of A to a private array, which is far too long for registers.
kernel void matmul(int M, int N, int K, global const float *A, global const float *B, global float *C)
{
    int row = get_global_id(0), first = get_global_id(1) * (N / PARTS);
    float own[1024];
    for (int k = 0; k < K; k++) own[k] = A[row * K + k];
    for (int col = first; col < first + N / PARTS; col++) {
        float sum = 0;
        for (int k = 0; k < K; k++) sum += own[k] * B[k * N + col];
        C[row * N + col] = sum;
    }
}

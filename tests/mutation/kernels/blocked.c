void matmul(int M, int N, int K, const float *A, const float *B, float *C)
{
    for (int k0 = 0; k0 < K; k0 += TILE) {
        int k1 = k0 + TILE < K ? k0 + TILE : K;
        for (int j0 = 0; j0 < N; j0 += TILE) {
            int j1 = j0 + TILE < N ? j0 + TILE : N;
            for (int i = 0; i < M; i++) {
                for (int j = j0; j < j1; j++) {
                    float total = k0 > 0 ? C[i * N + j] : 0;
                    for (int k = k0; k < k1; k++)
                        total += A[i * K + k] * B[k * N + j];
                    C[i * N + j] = total;
                }
            }
        }
    }
}

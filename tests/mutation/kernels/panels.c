static float b_panel[DEPTH * WIDTH];

static void pack(int N, const float *B, int depth, int width)
{
    for (int k = 0; k < depth; k++)
        for (int j = 0; j < WIDTH; j++)
            b_panel[k * WIDTH + j] = j < width ? B[k * N + j] : 0;
}

static void add_row(const float *a, float *c, int depth, int width)
{
    float total[WIDTH] = {0};
    for (int k = 0; k < depth; k++)
        for (int j = 0; j < WIDTH; j++)
            total[j] += a[k] * b_panel[k * WIDTH + j];
    for (int j = 0; j < width; j++)
        c[j] += total[j];
}

void matmul(int M, int N, int K, const float *A, const float *B, float *C)
{
    for (int i = 0; i < M * N; i++) C[i] = 0;
    for (int k0 = 0; k0 < K; k0 += DEPTH) {
        int depth = K - k0 < DEPTH ? K - k0 : DEPTH;
        for (int j0 = 0; j0 < N; j0 += WIDTH) {
            int width = N - j0 < WIDTH ? N - j0 : WIDTH;
            pack(N, B + k0 * N + j0, depth, width);
            for (int i = 0; i < M; i++)
                add_row(A + i * K + k0, C + i * N + j0, depth, width);
        }
    }
}

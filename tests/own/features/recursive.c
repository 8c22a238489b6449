// labkit: accumulate=True
// It halves the longest side, until one multiply-add is left.
static void add(int m, int n, int k, const float *a, const float *b, float *c, int lda, int ldb) {
    if (m >= n && m >= k && m > 1) {
        int half = m / 2;
        add(half, n, k, a, b, c, lda, ldb);
        add(m - half, n, k, a + half * lda, b, c + half * ldb, lda, ldb);
    } else if (n >= k && n > 1) {
        int half = n / 2;
        add(m, half, k, a, b, c, lda, ldb);
        add(m, n - half, k, a, b + half, c + half, lda, ldb);
    } else if (k > 1) {
        int half = k / 2;
        add(m, n, half, a, b, c, lda, ldb);
        add(m, n, k - half, a + half, b + half * ldb, c, lda, ldb);
    } else {
        *c += *a * *b;
    }
}

void matmul(int M, int N, int K, const float *A, const float *B, float *C) { add(M, N, K, A, B, C, K, N); }

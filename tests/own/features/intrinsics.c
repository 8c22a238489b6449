// A row of C in vectors, with this CPU's own intrinsics.
#include <stddef.h>
#if defined(__AVX2__) && defined(__FMA__)
#include <immintrin.h>
#define LANES 8
static void step(int left, float x, const float *b, float *sums) {
    __m256i mask = _mm256_cmpgt_epi32(_mm256_set1_epi32(left), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    __m256 row = left >= LANES ? _mm256_loadu_ps(b) : _mm256_maskload_ps(b, mask);
    _mm_prefetch((const char *)b + 4096, _MM_HINT_T0);
    _mm256_store_ps(sums, _mm256_fmadd_ps(_mm256_set1_ps(x), row, _mm256_load_ps(sums)));
}
#elif defined(__ARM_NEON)
#include <arm_neon.h>
#define LANES 4
static void step(int left, float x, const float *b, float *sums) {
    if (left >= LANES) vst1q_f32(sums, vfmaq_n_f32(vld1q_f32(sums), vld1q_f32(b), x));
    else for (int j = 0; j < left; j++) sums[j] += x * b[j];
}
#else
#include <xmmintrin.h>
#define LANES 4
static void step(int left, float x, const float *b, float *sums) {
    if (left >= LANES) _mm_store_ps(sums, _mm_add_ps(_mm_load_ps(sums), _mm_mul_ps(_mm_set1_ps(x), _mm_loadu_ps(b))));
    else for (int j = 0; j < left; j++) sums[j] += x * b[j];
}
#endif

void matmul(size_t M, size_t N, size_t K, const float A[M][K], const float B[K][N], float C[M][N]) {
    for (size_t i = 0; i < M; i++)
        for (size_t j = 0; j < N; j += LANES) {
            _Alignas(32) float sums[LANES] = {0};
            for (size_t k = 0; k < K; k++) step(N - j, A[i][k], &B[k][j], sums);
            for (size_t lane = 0; lane < LANES && j + lane < N; lane++) C[i][j + lane] = sums[lane];
        }
}

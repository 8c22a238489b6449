// labkit: local=(8, 4), function="dgemm"
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double real;

kernel void scale(int count, global real *x) { if (get_global_id(0) < count) x[get_global_id(0)] *= 2; }

kernel void dgemm(size_t m, unsigned long n, short k, real alpha, global const real *a, int lda,
                  global const real *b, int ldb, real beta, global real *c, int ldc)
{
    size_t j = get_global_id(0), i = get_global_id(1);
    if (i >= m || j >= n) return;
    real sum = 0;
    for (int p = 0; p < k; p++) sum += a[i * lda + p] * b[p * ldb + j];
    c[i * ldc + j] = alpha * sum + beta * c[i * ldc + j];
}

// labkit: local=4, grid=lambda m, n: m, column=lambda k: lk.Local(4 * k)
// One work-item makes a row of C. The group keeps a column of B in local memory.
kernel void rows(int m, int n, int k, global float *a, global float *b, global float *c,
                 local float *column)
{
    int i = get_global_id(0);
    for (int j = 0; j < n; j++) {
        for (int p = get_local_id(0); p < k; p += get_local_size(0)) column[p] = b[p * n + j];
        barrier(CLK_LOCAL_MEM_FENCE);
        float sum = 0;
        for (int p = 0; i < m && p < k; p++) sum += a[i * k + p] * column[p];
        if (i < m) c[i * n + j] = sum;
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}

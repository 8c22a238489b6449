// ITEMS work-items share each row.
kernel void row_sums(int M, int N, global const float *A, global float *sums)
{
    int row = get_global_id(0) / ITEMS, t = get_global_id(0) % ITEMS;
    float own = 0;
    for (int j = t; j < N; j += ITEMS) own += A[row * N + j];
#if ITEMS > 1
    local float part[ITEMS];
    part[t] = own;
    for (int by = ITEMS / 2; by > 0; by /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (t < by) part[t] += part[t + by];
    }
    own = part[t];
#endif
    if (t == 0) sums[row] = own;
}

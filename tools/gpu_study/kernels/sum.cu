// The sum of an array. A block adds up by WAY 0: atomics alone, 1: a tree of neighbours, 2: a tree
// of halves, or 3: shuffles.
__global__ void sum(int N, const float *A, float *total) {
    __shared__ float part[THREADS];
    unsigned t = threadIdx.x;
    float own = 0;
    for (int i = blockIdx.x * THREADS + t; i < N; i += gridDim.x * THREADS) own += A[i];
#if WAY == 0
    atomicAdd(total, own);
#elif WAY == 3
    for (int by = 16; by > 0; by /= 2) own += __shfl_down_sync(~0u, own, by);
    if (t % 32 == 0) atomicAdd(total, own);
#else
    part[t] = own;
    __syncthreads();
#if WAY == 1
    for (unsigned by = 1; by < blockDim.x; by *= 2) {
        if (t % (2 * by) == 0) part[t] += part[t + by];
#else
    for (unsigned by = blockDim.x / 2; by > 0; by >>= 1) {
        if (t < by) part[t] += part[t + by];
#endif
        __syncthreads();
    }
    if (t == 0) atomicAdd(total, part[0]);
#endif
}

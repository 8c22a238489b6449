// labkit: local=(8, 8), multiple=8
#define BLOCK 8
__kernel void blocked(const unsigned int N, __global const float* restrict A,
                      __global const float* restrict B, __global float* restrict C,
                      __local float* restrict a_work, __local float* restrict b_work)
{
    int x = get_local_id(0), y = get_local_id(1);
    int a_start = get_group_id(1) * N * BLOCK, b_start = get_group_id(0) * BLOCK;
    float sum = 0;
    for (int block = 0; block < N / BLOCK; block++) {
        a_work[y * BLOCK + x] = A[a_start + y * N + x];
        b_work[y * BLOCK + x] = B[b_start + y * N + x];
        barrier(CLK_LOCAL_MEM_FENCE);
        #pragma unroll
        for (int k = 0; k < BLOCK; k++) sum += a_work[y * BLOCK + k] * b_work[k * BLOCK + x];
        barrier(CLK_LOCAL_MEM_FENCE);
        a_start += BLOCK;
        b_start += BLOCK * N;
    }
    C[get_global_id(1) * N + get_global_id(0)] = sum;
}

// labkit: local=(8, 8), grid=lambda m, n: (m, n), order="F", multiple=8
#define SIDE 8

__kernel void product(const int M, const int N, const int K,
                      const __global float* A, const __global float* B, __global float* C) {
    const int down = get_local_id(0), across = get_local_id(1);
    const int row = SIDE * get_group_id(0) + down, col = SIDE * get_group_id(1) + across;
    __local float left[SIDE][SIDE];
    __local float right[SIDE][SIDE];
    float sum = 0.0f;
    for (int step = 0; step < K / SIDE; step++) {
        left[across][down] = A[(SIDE * step + across) * M + row];
        right[across][down] = B[col * K + SIDE * step + down];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < SIDE; k++) sum += left[k][down] * right[across][k];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    C[col * M + row] = sum;
}

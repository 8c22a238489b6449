// Column-major. One item keeps a HEIGHT × WIDTH block of C in private memory, a vector per column.
// The blocks divide the matrices exactly, so there is no local memory, barrier or bounds test.
#include "vectors.h"

kernel void matmul(int M, int N, int K, global const T *A, global const T *B, global T *C)
{
    int row = get_global_id(0) * HEIGHT, col = get_global_id(1) * WIDTH;

    COLUMN totals[WIDTH];
    #pragma unroll
    for (int j = 0; j < WIDTH; j++) totals[j] = ZERO;

    for (int k0 = 0; k0 < K; k0 += WIDTH) {
        COLUMN a_block[WIDTH];
        #pragma unroll
        for (int k = 0; k < WIDTH; k++) a_block[k] = LOAD(HEIGHT, A + (k0 + k) * M + row);

        #pragma unroll
        for (int j = 0; j < WIDTH; j++) {
            T b_column[WIDTH];
            STORE(WIDTH, LOAD(WIDTH, B + (col + j) * K + k0), b_column);
            #pragma unroll
            for (int k = 0; k < WIDTH; k++) totals[j] += a_block[k] * b_column[k];
        }
    }

    #pragma unroll
    for (int j = 0; j < WIDTH; j++) STORE(HEIGHT, totals[j], C + (col + j) * M + row);
}

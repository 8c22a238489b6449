// Element-wise multiplies. Each item takes V adjacent elements of a row, as one vector.
// A row step of 0 broadcasts an operand down the rows.
#include "vectors.h"
#pragma OPENCL FP_CONTRACT OFF  // every step rounds, as it does on the CPU

// When V does not divide the width, item 0 takes the leftover and the others slide left to meet
// it. Every load is then a whole vector inside the row, so no row needs padding.
int first_element(int width)
{
    return max((int)get_global_id(0) * V - (V - width % V) % V, 0);
}

void store(OUT result, global C_TYPE *c, int width)
{
    if (get_global_id(0) > 0 || width % V == 0) {
        STORE(V, result, c);
    } else {  // the rest of item 0's lanes belong to item 1
        C_TYPE lanes[V];
        STORE(V, result, lanes);
        for (int lane = 0; lane < width % V; lane++) c[lane] = lanes[lane];
    }
}

#ifdef NARROW
kernel void pixelwise(int rows, int width, int a_step, int b_step,
                      global const A_TYPE *A, global const B_TYPE *B, global C_TYPE *C, int shift)
{
    int row = get_global_id(1), col = first_element(width);
    if (row >= rows || col >= width) return;

    WIDE a = WIDEN(LOAD(V, A + row * a_step + col));
    WIDE b = WIDEN(LOAD(V, B + row * b_step + col));
    store(NARROW((a * b) >> shift), C + row * width + col, width);  // NARROW saturates or wraps
}
#else
kernel void quantized(int rows, int width, int a_step, int b_step,
                      global const C_TYPE *A, global const C_TYPE *B, global C_TYPE *C,
                      float a_scale, int a_zero, float b_scale, int b_zero,
                      float c_scale, int c_zero, float scale)
{
    int row = get_global_id(1), col = first_element(width);
    if (row >= rows || col >= width) return;

    REAL x = TO_REAL(WIDEN(LOAD(V, A + row * a_step + col)) - a_zero) * a_scale;
    REAL y = TO_REAL(WIDEN(LOAD(V, B + row * b_step + col)) - b_zero) * b_scale;
    store(ROUND(((x * y) * scale) / c_scale + (float)c_zero), C + row * width + col, width);
}
#endif

// float32 on tensor cores, which multiply only float16. With x = high + low (see split.cl),
// x·y is high·high + high·low + low·high, and low·low is too small to matter.
// A warp makes a 64 × 64 block of C from fragments that it loads ready-made: no local memory.
#include "shift.h"
#define RUN 8    // steps of 16 along K that the tensor core sums by itself
#define BAND 16  // rows of groups
#define UNROLLED _Pragma("unroll") for

// The whole warp computes sum + a·b, 16 × 16 by 16 × 8. Each lane holds a piece of each matrix.
float4 mma(uint4 a, uint2 b, float4 sum)
{
    float s0 = sum.s0, s1 = sum.s1, s2 = sum.s2, s3 = sum.s3;
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(s0), "+f"(s1), "+f"(s2), "+f"(s3)
        : "r"(a.s0), "r"(a.s1), "r"(a.s2), "r"(a.s3), "r"(b.s0), "r"(b.s1));
    return (float4)(s0, s1, s2, s3);
}

float4 product(uint4 a_high, uint4 a_low, uint2 b_high, uint2 b_low, float4 sum)
{
    return mma(a_high, b_high, mma(a_high, b_low, mma(a_low, b_high, sum)));
}

kernel __attribute__((reqd_work_group_size(64, 2, 1)))
void matmul(int M, int N, int steps, global const uint4 *A, global const uint4 *B,
            global const int *a_largest, global const int *b_largest, global float *C)
{
    // Groups sweep C in bands of BAND rows of groups, so those that run together share L2.
    int across = (N + 127) / 128, down = (M + 127) / 128;
    int group = get_group_id(1) * across + get_group_id(0);
    int band = group / (BAND * across) * BAND, height = min(BAND, down - band);
    int in_band = group - band * across, lane = get_local_id(0) % 32;
    int row0 = (band + in_band % height) * 128 + get_local_id(1) * 64;
    int col0 = in_band / height * 128 + get_local_id(0) / 32 * 64;
    A += row0 / 64 * steps * 256 + lane;
    B += col0 / 64 * steps * 256 + lane;

    // The tensor core truncates as it adds, an error that grows with every step. So it sums only
    // RUN steps, and ordinary adds do the rest. There are registers for `sums` alone: volatile
    // sends `totals` to memory, where the compiler would otherwise spill some of each.
    volatile float4 totals[4][8];
    UNROLLED (int i = 0; i < 4; i++)
        UNROLLED (int j = 0; j < 8; j++) totals[i][j] = 0;

    for (int first = 0; first < steps; first += RUN) {
        float4 sums[4][8];
        UNROLLED (int i = 0; i < 4; i++)
            UNROLLED (int j = 0; j < 8; j++) sums[i][j] = 0;

        #pragma unroll 1
        for (int step = first; step < min(first + RUN, steps); step++, A += 256, B += 256) {
            uint4 a_high[4], a_low[4], b_high[4], b_low[4];
            UNROLLED (int i = 0; i < 4; i++) a_low[i] = A[i * 64 + 32], b_high[i] = B[i * 64];
            UNROLLED (int i = 0; i < 4; i++) a_high[i] = A[i * 64], b_low[i] = B[i * 64 + 32];
            UNROLLED (int j = 0; j < 4; j++)
                UNROLLED (int i = 0; i < 4; i++) {
                    float4 *pair = &sums[i][2 * j];  // a fragment of B is two of 16 × 8
                    pair[0] = product(a_high[i], a_low[i], b_high[j].lo, b_low[j].lo, pair[0]);
                    pair[1] = product(a_high[i], a_low[i], b_high[j].hi, b_low[j].hi, pair[1]);
                }
        }
        UNROLLED (int i = 0; i < 4; i++)
            UNROLLED (int j = 0; j < 8; j++) totals[i][j] += sums[i][j];
    }

    UNROLLED (int i = 0; i < 4; i++)
        UNROLLED (int j = 0; j < 8; j++) {
            float four[4];
            vstore4(totals[i][j], 0, four);
            UNROLLED (int e = 0; e < 4; e++) {
                int row = row0 + 16 * i + lane / 4 + e / 2 * 8;
                int col = col0 + 8 * j + lane % 4 * 2 + e % 2;
                if (row < M && col < N)  // undo both scales
                    C[row * N + col] = ldexp(four[e], -SHIFT(a_largest[row]) - SHIFT(b_largest[col]));
            }
        }
}

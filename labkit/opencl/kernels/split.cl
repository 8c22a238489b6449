// Makes each float32 element a pair of float16, x = high + low, which carries 22 of its 24 bits.
// First each line, a row of A or a column of B, is scaled to the top of float16's range. The scale
// is a power of two, which loses nothing. `largest` keeps each line's largest size, to undo it.
#include "shift.h"
#define UNROLLED _Pragma("unroll") for
#define BATCH 8  // loads that an item starts before it waits for any

// An item's share of a line: elements first, first + step, and so on, up to K.
typedef struct {
    global const float *in;
    global half *high, *low;
    int in_stride, out_stride;  // from one element of the line to the next
    int first, step, K;
} Share;

void load_batch(Share share, int k0, float *x)
{
    UNROLLED (int i = 0; i < BATCH; i++) {
        int k = k0 + i * share.step;
        x[i] = k < share.K ? share.in[k * share.in_stride] : 0;
    }
}

// Returns the largest finite size as bits, since positive floats sort as their bits do.
int largest_in(Share share)
{
    float x[BATCH], most = 0;
    for (int k0 = share.first; k0 < share.K; k0 += BATCH * share.step) {
        load_batch(share, k0, x);
        UNROLLED (int i = 0; i < BATCH; i++)
            if (fabs(x[i]) < INFINITY) most = fmax(most, fabs(x[i]));
    }
    return as_int(most);
}

// It starts at the end of the line, which is still in the cache. An infinity leaves a low of NaN.
void store_halves(Share share, int shift)
{
    float x[BATCH];
    int batch = BATCH * share.step;
    for (int k0 = share.first + share.K / batch * batch; k0 >= 0; k0 -= batch) {
        load_batch(share, k0, x);
        UNROLLED (int i = 0; i < BATCH; i++) {
            int k = k0 + i * share.step;
            float whole = scaled(x[i], shift);
            ushort high;
            vstore_half_rte(whole, 0, (private half *)&high);
            float rest = whole - vload_half(0, (private half *)&high);
            if (k < share.K) {
                ((global ushort *)share.high)[k * share.out_stride] = high;
                vstore_half_rte(rest, k * share.out_stride, share.low);
            }
        }
    }
}

// One launch splits both operands. Each of the first groups takes COLUMNS columns of B, and each
// of the others takes ROWS rows of A. Either way, neighbouring items read neighbouring elements.
// A's low pieces go under its high pieces, and B's go to the right of its high pieces.
kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void split(int M, int N, int K,
           global const float *A, global half *a_out, int a_pitch, global int *a_largest,
           global const float *B, global half *b_out, int b_pitch, global int *b_largest)
{
    local int in_line[COLUMNS];
    int item = get_local_id(0), group = get_group_id(0), b_groups = (N + COLUMNS - 1) / COLUMNS;
    bool of_b = group < b_groups;
    int slot = of_b ? item % COLUMNS : item / (ITEMS / ROWS);
    int line = of_b ? group * COLUMNS + slot : (group - b_groups) * ROWS + slot;
    int length = line < (of_b ? N : M) ? K : 0;
    Share share;
    if (of_b)
        share = (Share){B + line, b_out + line, b_out + line + b_pitch / 2, N, b_pitch,
                        item / COLUMNS, ITEMS / COLUMNS, length};
    else
        share = (Share){A + line * K, a_out + line * a_pitch, a_out + (M + line) * a_pitch, 1, 1,
                        item % (ITEMS / ROWS), ITEMS / ROWS, length};

    if (item < COLUMNS) in_line[item] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    atomic_max(&in_line[slot], largest_in(share));
    barrier(CLK_LOCAL_MEM_FENCE);
    if (share.first == 0 && length > 0) (of_b ? b_largest : a_largest)[line] = in_line[slot];
    store_halves(share, SHIFT(in_line[slot]));
}

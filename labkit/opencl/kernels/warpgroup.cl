// As cl.wgmma, but for float32. Tensor cores multiply only float16, so split.cl first makes each
// element a pair, x = high + low. A stage has the high pieces of both tiles, and then the low ones.
#include "shift.h"
#include "copy_engine.cl"
#include "stages.cl"
#include "results.cl"

kernel __attribute__((reqd_work_group_size(288, 1, 1)))
void matmul(int M, int N, int K, global const half *A, int a_pitch,
            global const half *B, int b_pitch, global char *maps, global Result *C,
            global const int *restrict a_largest, global const int4 *restrict b_largest)
{
    local char memory[ENLARGED_LATER];
    local ulong barriers[2 * STAGES];
    local uint drafts[64] __attribute__((aligned(128)));
    local Patch patches[8] __attribute__((aligned(16)));
    maps += 256 * get_group_id(0);
    write_maps(maps, drafts, M, K, A, a_pitch, B, b_pitch);
    Ring ring = start_ring(memory, barriers);
    int warpgroup = own_warpgroup();
    if (warpgroup == LOADER) {
        load_stages(ring, maps, M, N, K, b_pitch);
        return;
    }

    float sums[SUMS] = {0};
    for (int tile = get_group_id(0); tile < count_tiles(M, N); tile += get_num_groups(0)) {
        // The tensor core truncates as it adds. So it sums one stage, and ordinary adds do the rest.
        float totals[SUMS] = {0};
        for (int k = 0; k < K; k += 64) {
            uint a_high = begin_stage(&ring, sums, warpgroup), b_high = a_high + A_BYTES;
            uint a_low = a_high + PIECE_BYTES, b_low = b_high + PIECE_BYTES;
            // The small products go first, while the sums are small too. low·low is left out.
            start_product(sums, a_low, b_high, warpgroup, false);
            start_product(sums, a_high, b_low, warpgroup, true);
            start_product(sums, a_high, b_high, warpgroup, true);
            end_stage(&ring, sums, warpgroup);
            UNROLLED (int i = 0; i < SUMS; i++) totals[i] += sums[i];
        }

        int2 corner = tile_corner(tile, M, N);
        UNROLLED (int i = 0; i < SUMS / 4; i++) {
            int2 place = corner;
            float4 four = four_sums(totals, i, patches, &place);
            // Undo split.cl's scaling. b_largest has room for a whole number of fours.
            int4 shifts = SHIFT(a_largest[min(place.s0, M - 1)]);
            shifts += SHIFT(b_largest[min(place.s1, N - 1) / 4]);
            four = (float4)(scaled(four.s0, -shifts.s0), scaled(four.s1, -shifts.s1),
                            scaled(four.s2, -shifts.s2), scaled(four.s3, -shifts.s3));
            store_four(C, M, N, place, four);
        }
    }
    if (warpgroup == 0) AWAIT_TURN(0);  // the last turn that the other one gave
}

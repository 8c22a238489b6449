// As cl.mma, but with Hopper's instruction wgmma. A warpgroup of four warps runs it together, and
// it reads its operands straight from local memory, where the copy engine has put them.
#include "copy_engine.cl"
#include "stages.cl"
#include "results.cl"

kernel __attribute__((reqd_work_group_size(288, 1, 1)))
void matmul(int M, int N, int K, global const half *A, int a_pitch,
            global const half *B, int b_pitch, global char *maps, global Result *C)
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
        for (int k = 0; k < K; k += 64) {
            uint a = begin_stage(&ring, sums, warpgroup), b = a + A_BYTES;
            start_product(sums, a, b, warpgroup, k > 0);
            end_stage(&ring, sums, warpgroup);
        }

        // While these are stored, the loading warp fills the ring for the next tile.
        int2 corner = tile_corner(tile, M, N);
        UNROLLED (int i = 0; i < SUMS / 4; i++) {
            int2 place = corner;
            float4 four = four_sums(sums, i, patches, &place);
            store_four(C, M, N, place, four);
        }
    }
    if (warpgroup == 0) AWAIT_TURN(0);  // the last turn that the other one gave
}

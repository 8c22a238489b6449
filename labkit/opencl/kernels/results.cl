// How cl.wgmma and cl.warpgroup store a tile of C, as float16 or as float32.

// A warp has 16 rows of the tile, in the fragments of cl.mma: an item has pairs of sums, 8 columns
// apart. Memory is slow to take such short runs. So the warp passes 8 × 64 sums at a time through
// its own patch of local memory, and each item takes four that lie side by side.
typedef float Patch[8][64 + 8];  // the padding avoids bank conflicts

// Returns this item's i-th four sums, and moves `place` from the tile's corner to where they go.
float4 four_sums(const float *sums, int i, local Patch *patches, int2 *place)
{
    int warp = get_local_id(0) / 32, lane = get_local_id(0) % 32;
    int across = i / 8, down = i / 4 % 2;  // which of the warp's blocks of 8 × 64 has them
    if (i % 4 == 0) {
        MEET_IN_WARP;
        UNROLLED (int j = 0; j < 8; j++) {
            const float *pair = sums + across * 32 + j * 4 + down * 2;
            local float *to = &patches[warp][lane / 4][j * 8 + lane % 4 * 2];
            *(local float2 *)to = (float2)(pair[0], pair[1]);
        }
        MEET_IN_WARP;
    }
    int row = i % 4 * 2 + lane / 16, col = lane % 16 * 4;
    *place += (int2)(warp * 16 + down * 8 + row, across * 64 + col);
    return *(local float4 *)&patches[warp][row][col];
}

#if HALF_RESULT
typedef half Result;
#define STORE_ONE(x, at) vstore_half(x, 0, at)
#define STORE_FOUR(x, at) vstorea_half4(x, 0, at)
#else
typedef float Result;
#define STORE_ONE(x, at) (*(at) = (x))
#define STORE_FOUR(x, at) (*(global float4 *)(at) = (x))
#endif

void store_four(global Result *C, int M, int N, int2 place, float4 four)
{
    int row = place.s0, col = place.s1;
    if (row >= M || col >= N) return;
    global Result *out = C + row * N + col;
    if (ALIGNED) {  // N is a multiple of 4
        STORE_FOUR(four, out);
    } else {
        STORE_ONE(four.s0, out);
        if (col + 1 < N) STORE_ONE(four.s1, out + 1);
        if (col + 2 < N) STORE_ONE(four.s2, out + 2);
        if (col + 3 < N) STORE_ONE(four.s3, out + 3);
    }
}

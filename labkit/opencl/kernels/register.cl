// Each item keeps PER_ITEM × PER_ITEM sums in registers. A value from local memory is then used
// PER_ITEM times, where cl.tiled used it once.
#define ITEMS (TILE / PER_ITEM)  // along each side of the work-group

kernel __attribute__((reqd_work_group_size(ITEMS, ITEMS, 1)))
void matmul(int M, int N, int K, global const T *A, global const T *B, global T *C)
{
    // A's tile is stored transposed, so that an item's values lie side by side in both tiles and
    // load as vectors. The padding spreads its columns over the banks.
    local T a_tile[DEPTH][TILE + 4] __attribute__((aligned(16)));
    local T b_tile[DEPTH][TILE] __attribute__((aligned(16)));
    int col0 = get_group_id(0) * TILE, item_col = get_local_id(0) * PER_ITEM;
    int row0 = get_group_id(1) * TILE, item_row = get_local_id(1) * PER_ITEM;
    int item = get_local_id(1) * ITEMS + get_local_id(0);

    // An array stays in registers only if every loop over it is unrolled.
    T totals[PER_ITEM][PER_ITEM];
    #pragma unroll
    for (int i = 0; i < PER_ITEM; i++)
        #pragma unroll
        for (int j = 0; j < PER_ITEM; j++) totals[i][j] = ZERO;

    for (int k0 = 0; k0 < K; k0 += DEPTH) {
        // The tiles have more elements than the group has items, so each item fetches several.
        #pragma unroll 8
        for (int first = 0; first < TILE * DEPTH; first += ITEMS * ITEMS) {
            uint at = first + item;
            if (TILE * DEPTH % (ITEMS * ITEMS) != 0 && at >= TILE * DEPTH) break;
            int row = row0 + at / DEPTH, a_k = k0 + at % DEPTH;
            int col = col0 + at % TILE, b_k = k0 + at / TILE;
            a_tile[at % DEPTH][at / DEPTH] = row < M && a_k < K ? A[row * K + a_k] : ZERO;
            b_tile[at / TILE][at % TILE] = b_k < K && col < N ? B[b_k * N + col] : ZERO;
        }
        barrier(CLK_LOCAL_MEM_FENCE);  // no item reads the tiles until they are full

        int depth = min(DEPTH, K - k0);
        #pragma unroll 4
        for (int k = 0; k < depth; k++) {
            T a[PER_ITEM], b[PER_ITEM];
            #pragma unroll
            for (int i = 0; i < PER_ITEM; i++) {
                a[i] = a_tile[k][item_row + i];
                b[i] = b_tile[k][item_col + i];
            }
            #pragma unroll
            for (int i = 0; i < PER_ITEM; i++)
                #pragma unroll
                for (int j = 0; j < PER_ITEM; j++) totals[i][j] += a[i] * b[j];
        }
        barrier(CLK_LOCAL_MEM_FENCE);  // no item refills them while another still reads
    }

    #pragma unroll
    for (int i = 0; i < PER_ITEM; i++)
        #pragma unroll
        for (int j = 0; j < PER_ITEM; j++) {
            int row = row0 + item_row + i, col = col0 + item_col + j;
            if (row < M && col < N) C[row * N + col] = totals[i][j];
        }
}

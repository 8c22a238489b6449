// A work-group copies a tile of A and a tile of B to local memory, and uses each value TILE times.
kernel __attribute__((reqd_work_group_size(TILE, TILE, 1)))
void matmul(int M, int N, int K, global const T *A, global const T *B, global T *C)
{
    local T a_tile[TILE][TILE];
    local T b_tile[TILE][TILE];
    int col = get_global_id(0), tile_col = get_local_id(0);
    int row = get_global_id(1), tile_row = get_local_id(1);

    // An item beyond the edge of C may not return early: it has values to fetch for the others.
    T total = ZERO;
    for (int k0 = 0; k0 < K; k0 += TILE) {
        int a_k = k0 + tile_col, b_k = k0 + tile_row;
        a_tile[tile_row][tile_col] = row < M && a_k < K ? A[row * K + a_k] : ZERO;
        b_tile[tile_row][tile_col] = b_k < K && col < N ? B[b_k * N + col] : ZERO;
        barrier(CLK_LOCAL_MEM_FENCE);  // no item reads the tiles until they are full

        int depth = min(TILE, K - k0);
        for (int k = 0; k < depth; k++)
            total += a_tile[tile_row][k] * b_tile[k][tile_col];
        barrier(CLK_LOCAL_MEM_FENCE);  // no item refills them while another still reads
    }
    if (row < M && col < N) C[row * N + col] = total;
}

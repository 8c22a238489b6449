// Transpose B first, so that both operands are walked along K.
// Both kernels read a local tile down its columns. With PAD = 0 a column lies in few banks, and
// its readers queue up. PAD = 1 shifts each row by one bank.
kernel __attribute__((reqd_work_group_size(TILE, TILE, 1)))
void transpose(int K, int N, global const T *B, global T *Bt)
{
    local T tile[TILE][TILE + PAD];
    int tile_col = get_local_id(0), col0 = get_group_id(0) * TILE;
    int tile_row = get_local_id(1), k0 = get_group_id(1) * TILE;

    // Turning the tile in local memory keeps the global read and the global write coalesced.
    if (k0 + tile_row < K && col0 + tile_col < N)
        tile[tile_row][tile_col] = B[(k0 + tile_row) * N + col0 + tile_col];
    barrier(CLK_LOCAL_MEM_FENCE);  // each item writes out what another one read
    if (col0 + tile_row < N && k0 + tile_col < K)
        Bt[(col0 + tile_row) * K + k0 + tile_col] = tile[tile_col][tile_row];
}

kernel __attribute__((reqd_work_group_size(TILE, TILE, 1)))
void matmul(int M, int N, int K, global const T *A, global const T *Bt, global T *C)
{
    local T a_tile[TILE][TILE];
    local T b_tile[TILE][TILE + PAD];
    int col = get_global_id(0), tile_col = get_local_id(0);
    int row = get_global_id(1), tile_row = get_local_id(1);
    int bt_row = col - tile_col + tile_row;

    T total = ZERO;
    for (int k0 = 0; k0 < K; k0 += TILE) {
        int k1 = k0 + tile_col;
        a_tile[tile_row][tile_col] = row < M && k1 < K ? A[row * K + k1] : ZERO;
        b_tile[tile_row][tile_col] = bt_row < N && k1 < K ? Bt[bt_row * K + k1] : ZERO;
        barrier(CLK_LOCAL_MEM_FENCE);  // no item reads the tiles until they are full

        int depth = min(TILE, K - k0);
        for (int k = 0; k < depth; k++)
            total += a_tile[tile_row][k] * b_tile[tile_col][k];
        barrier(CLK_LOCAL_MEM_FENCE);  // no item refills them while another still reads
    }
    if (row < M && col < N) C[row * N + col] = total;
}

// One element for each work-item, directly or through a tile.
kernel void transpose(int M, int N, global const float *A, global float *B)
{
    int x = get_global_id(0), y = get_global_id(1);
#if TILE
    local float tile[TILE][TILE + PAD];
    int i = get_local_id(0), j = get_local_id(1);
    tile[j][i] = A[y * N + x];
    barrier(CLK_LOCAL_MEM_FENCE);
    B[(x - i + j) * M + y - j + i] = tile[i][j];
#else
    B[x * M + y] = A[y * N + x];
#endif
}

// labkit: local=(8, 8), grid=lambda m, n: (8 * n, m)
// Cooperative groups. Eight threads compute one element.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
namespace cg = cooperative_groups;

__global__ void matmul(int M, int N, int K, const float *A, const float *B, float *C) {
    __shared__ float results[8];
    cg::thread_block block = cg::this_thread_block();
    auto team = cg::tiled_partition<8>(block);
    int col = block.group_index().x, first = block.group_index().y * 8, row = first + team.meta_group_rank();
    float total = 0;
    for (int k = team.thread_rank(); k < K && row < M; k += team.size()) total += A[row * K + k] * B[k * N + col];
    total = cg::reduce(team, total, cg::plus<float>());
    if (team.thread_rank() == 0) results[team.meta_group_rank()] = total;
    block.sync();
    int own = block.thread_rank();
    if (own < 8 && first + own < M) C[(first + own) * N + col] = results[own];
}

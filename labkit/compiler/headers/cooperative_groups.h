// Cooperative groups within one block: the block itself, and tiles of up to a warp.
#pragma once

namespace cooperative_groups {

struct thread_group {
    unsigned lk_tile;  // the number of threads in the tile, or 0 for the whole block
    LK_FUNCTION unsigned size() const { return lk_tile ? lk_tile : blockDim.x * blockDim.y * blockDim.z; }
    LK_FUNCTION unsigned num_threads() const { return size(); }
    LK_FUNCTION unsigned thread_rank() const { return lk_thread() % size(); }
    LK_FUNCTION unsigned lk_lanes() const { return ~0u >> (32 - lk_tile) << (lk_lane() & -lk_tile); }
    LK_FUNCTION void sync() const { lk_tile ? __syncwarp(lk_lanes()) : __syncthreads(); }
};

struct thread_block : thread_group {
    static LK_FUNCTION dim3 group_index() { return blockIdx; }
    static LK_FUNCTION dim3 thread_index() { return threadIdx; }
    static LK_FUNCTION dim3 dim_threads() { return blockDim; }
    static LK_FUNCTION dim3 group_dim() { return blockDim; }
};

template <unsigned Size, class Parent = void> struct thread_block_tile : thread_group {
    static_assert(Size <= 32 && (Size & Size - 1) == 0, "labkit models tiles of 1, 2, 4, 8, 16 or 32 threads");
    unsigned lk_parent;  // the number of threads in the group that was divided
    LK_FUNCTION unsigned meta_group_rank() const { return lk_thread() % lk_parent / Size; }
    LK_FUNCTION unsigned meta_group_size() const { return (lk_parent + Size - 1) / Size; }
    template <class T> LK_FUNCTION T shfl(T x, int rank) const { return __shfl_sync(lk_lanes(), x, rank, Size); }
    template <class T> LK_FUNCTION T shfl_up(T x, int by) const { return __shfl_up_sync(lk_lanes(), x, by, Size); }
    template <class T> LK_FUNCTION T shfl_down(T x, int by) const { return __shfl_down_sync(lk_lanes(), x, by, Size); }
    template <class T> LK_FUNCTION T shfl_xor(T x, int bits) const { return __shfl_xor_sync(lk_lanes(), x, bits, Size); }
    LK_FUNCTION unsigned ballot(int vote) const { return __ballot_sync(lk_lanes(), vote) >> (lk_lane() & -Size); }
    LK_FUNCTION int any(int vote) const { return __any_sync(lk_lanes(), vote); }
    LK_FUNCTION int all(int vote) const { return __all_sync(lk_lanes(), vote); }
};

LK_FUNCTION thread_block this_thread_block() { return {{0}}; }
template <unsigned Size> LK_FUNCTION thread_block_tile<Size> tiled_partition(const thread_group &parent) {
    return {{Size}, parent.size()};
}
LK_FUNCTION thread_group tiled_partition(const thread_group &parent, unsigned size) {
    lk_assert(size <= 32 && (size & size - 1) == 0);
    return {size};
}
LK_FUNCTION void sync(const thread_group &group) { group.sync(); }

template <class T> struct plus { LK_FUNCTION T operator()(T x, T y) const { return x + y; } };
template <class T> struct less { LK_FUNCTION T operator()(T x, T y) const { return y < x ? y : x; } };
template <class T> struct greater { LK_FUNCTION T operator()(T x, T y) const { return x < y ? y : x; } };
template <unsigned Size, class T, class Join> LK_FUNCTION T reduce(const thread_block_tile<Size> &tile, T x, Join join) {
    for (int bits = Size / 2; bits; bits /= 2) x = join(x, tile.shfl_xor(x, bits));
    return x;
}

}

// WMMA as plain loops. A warp multiplies two 16 × 16 matrices of float16 and adds a third.
// Each of its 32 lanes holds 8 elements of each matrix, which is called a fragment.
#pragma once
#include "cuda_fp16.h"
extern "C" __device__ void lk_require_aligned(unsigned long long address, int bytes);

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major, mem_col_major };

template <class Use, int M, int N, int K, class T, class Layout = void> struct fragment {
    static constexpr bool is_sum = std::is_same_v<Use, accumulator>;
    static_assert(M == 16 && N == 16 && K == 16, "labkit models only WMMA's fragments of 16 x 16 x 16");
    static_assert(std::is_same_v<T, half> || (is_sum && std::is_same_v<T, float>),
                  "labkit models WMMA only on half, with sums in half or float");
    // As on a GPU, an operand has room for 16 elements, and only the first 8 count.
    static constexpr int num_elements = is_sum ? 8 : 16;
    using element_type = T;
    T x[num_elements];

    // The place of this lane's element i. NVIDIA does not promise this layout, but its recent GPUs use it.
    static LK_FUNCTION int slow(int i) { return lk_lane() / 4 + i / 2 % 2 * 8; }
    static LK_FUNCTION int fast(int i) { return lk_lane() % 4 * 2 + i % 2 + i / 4 * 8; }
    static LK_FUNCTION int row(int i) { return std::is_same_v<Use, matrix_b> ? fast(i) : slow(i); }
    static LK_FUNCTION int col(int i) { return std::is_same_v<Use, matrix_b> ? slow(i) : fast(i); }
    static LK_FUNCTION size_t place(int i, size_t stride, layout_t layout) {
        return layout == mem_row_major ? row(i) * stride + col(i) : col(i) * stride + row(i);
    }
};

template <class Fragment> LK_FUNCTION void fill_fragment(Fragment &f, typename Fragment::element_type value) {
    for (int i = 0; i < f.num_elements; i++) f.x[i] = value;
}

// The matrix must start at a multiple of 32 bytes, and each of its rows at a multiple of 16.
template <class T> LK_FUNCTION void lk_begin_move(const T *start, unsigned stride) {
    lk_require_aligned(size_t(start), 32);
    lk_require_aligned(stride * sizeof(T), 16);
    __syncwarp();
}

template <class Use, class T, class Layout>
LK_FUNCTION void lk_load(fragment<Use, 16, 16, 16, T, Layout> &f, const T *start, unsigned stride, layout_t layout) {
    lk_begin_move(start, stride);
    for (int i = 0; i < f.num_elements; i++) f.x[i] = i < 8 ? start[f.place(i, stride, layout)] : f.x[i - 8];
    __syncwarp();
}
template <class Use, class T, class Layout>
LK_FUNCTION void load_matrix_sync(fragment<Use, 16, 16, 16, T, Layout> &f, const T *start, unsigned stride) {
    static_assert(!std::is_same_v<Layout, void>, "an accumulator is loaded with mem_row_major or mem_col_major");
    lk_load(f, start, stride, std::is_same_v<Layout, row_major> ? mem_row_major : mem_col_major);
}
template <class T> using lk_sums = fragment<accumulator, 16, 16, 16, T>;
template <class T> LK_FUNCTION void load_matrix_sync(lk_sums<T> &f, const T *start, unsigned stride, layout_t layout) {
    lk_load(f, start, stride, layout);
}
template <class T> LK_FUNCTION void store_matrix_sync(T *start, const lk_sums<T> &f, unsigned stride, layout_t layout) {
    lk_begin_move(start, stride);
    for (int i = 0; i < 8; i++) start[f.place(i, stride, layout)] = f.x[i];
    __syncwarp();
}

// d = a · b + c. The lanes first put their fragments together, as the tensor core does.
static __device__ float lk_whole_a[16][16], lk_whole_b[16][16];

template <class D, class LayoutA, class LayoutB, class C>
LK_FUNCTION void mma_sync(lk_sums<D> &d, const fragment<matrix_a, 16, 16, 16, half, LayoutA> &a,
                          const fragment<matrix_b, 16, 16, 16, half, LayoutB> &b, const lk_sums<C> &c) {
    for (int i = 0; i < 8; i++) {
        lk_whole_a[a.row(i)][a.col(i)] = a.x[i];
        lk_whole_b[b.row(i)][b.col(i)] = b.x[i];
    }
    lk_warp_barrier(~0u, 0);
    lk_assert(lk_lanes_present() == ~0u);  // all 32 lanes must take part
    for (int i = 0; i < 8; i++) {
        int row = c.row(i), col = c.col(i);
        float sum = c.x[i];
        for (int k = 0; k < 16; k++) sum += lk_whole_a[row][k] * lk_whole_b[k][col];
        d.x[i] = sum;
    }
    lk_warp_barrier(~0u, 0);
}

}

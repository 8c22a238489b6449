// Hopper's copy engine brings a box of a matrix into local memory, while the work-items do other
// work. HOPPER hides the instructions that the driver cannot compile: see hopper.py.

// An mbarrier in local memory counts arrivals and bytes. When all have come, its phase flips.
#define START(bar, arrivals) \
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(bar), "r"(arrivals) : "memory")
#define ARRIVE(bar) asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(bar) : "memory")
#define EXPECT(bar, bytes) \
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" \
                 :: "r"(bar), "r"(bytes) : "memory")
#define WAIT(bar, phase) \
    asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;" \
                 "@!done bra again; }" :: "r"(bar), "r"(phase) : "memory")

// Starts to copy the box at (row, col) of the matrix that `map` describes. What lies beyond the
// matrix arrives as zeros, so no read tests an edge. `bar` counts the bytes.
void copy_box(uint to, global char *map, int row, int col, uint bar)
{
    asm volatile(HOPPER("cp.async.bulk.tensor.2d.shared::cluster.global"
                        ".mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];")
                 :: "r"(to), "l"((ulong)map), "r"(col), "r"(row), "r"(bar) : "memory");
}

#define SET(field, type, value) \
    HOPPER("tensormap.replace.tile." field ".shared::cta.b1024." type " [%0], " value ";")
#define MEET_IN_WARP asm volatile("bar.warp.sync -1;" ::: "memory")

// Writes a "tensor map" of 128 bytes, which describes a matrix of halves to the copy engine. Its
// rows lie `pitch` elements apart, and its boxes are `box_rows` × 64. A whole warp calls this.
void write_map(global char *map, local uint *draft, global const half *matrix,
               int rows, int cols, int pitch, int box_rows)
{
    uint lane = get_local_id(0) % 32, at = (uint)(ulong)draft;
    draft[lane] = 0;
    MEET_IN_WARP;
    if (lane == 0)
        asm volatile(SET("global_address", "b64", "%1")
                     SET("rank", "b32", "1")  // the axes are 0, along a row, and 1
                     SET("global_dim", "b32", "0, %2") SET("global_dim", "b32", "1, %3")
                     SET("global_stride", "b64", "0, %4")
                     SET("box_dim", "b32", "0, 64") SET("box_dim", "b32", "1, %5")
                     SET("element_stride", "b32", "0, 1") SET("element_stride", "b32", "1, 1")
                     SET("elemtype", "b32", "6")      // float16
                     SET("swizzle_mode", "b32", "3")  // shuffle each row, against bank conflicts
                     SET("interleave_layout", "b32", "0") SET("fill_mode", "b32", "0")
                     :: "r"(at), "l"((ulong)matrix), "r"(cols), "r"(rows), "l"(2L * pitch),
                        "r"(box_rows) : "memory");
    MEET_IN_WARP;
    asm volatile(HOPPER("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu"
                        ".sync.aligned [%0], [%1], 128;") :: "l"((ulong)map), "r"(at) : "memory");
}

// Makes the copy engine read a map anew, since it may remember an older one from that address.
void use_map(global char *map)
{
    asm volatile(HOPPER("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;"
                        "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;")
                 :: "l"((ulong)map) : "memory");
}

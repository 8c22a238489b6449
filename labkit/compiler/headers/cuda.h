// CUDA's keywords, types and built-in functions, for running a kernel on the CPU.
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __host__ __attribute__((host))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __forceinline__ inline
#define __grid_constant__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...) __attribute__((launch_bounds(__VA_ARGS__)))
// `nodebug` gives a function's instructions the line of its caller.
#define LK_FUNCTION inline __device__ __attribute__((always_inline, nodebug))
#include "std.h"

// runtime.c defines these functions.
extern "C" {
__device__ unsigned lk_index(int which, unsigned axis);
__device__ void lk_barrier(int fences);
__device__ void lk_warp_barrier(unsigned lanes, int fences);
__device__ unsigned lk_lanes_present();  // the lanes that came to the last warp barrier
__device__ void lk_assert(int holds);
__device__ int printf(const char *format, ...);
}
#ifdef NDEBUG
#define assert(test) ((void)0)
#else
#define assert(test) lk_assert(bool(test))
#endif

// Vectors

#define LK_VECTORS(name, S) \
    struct name##1 { S x; }; \
    struct __align__(2 * sizeof(S)) name##2 { S x, y; }; \
    struct name##3 { S x, y, z; }; \
    struct __align__(sizeof(S) < 4 ? 4 * sizeof(S) : 16) name##4 { S x, y, z, w; }; \
    LK_FUNCTION name##2 make_##name##2(S x, S y) { return {x, y}; } \
    LK_FUNCTION name##3 make_##name##3(S x, S y, S z) { return {x, y, z}; } \
    LK_FUNCTION name##4 make_##name##4(S x, S y, S z, S w) { return {x, y, z, w}; }
LK_VECTORS(char, signed char) LK_VECTORS(uchar, unsigned char)
LK_VECTORS(short, short) LK_VECTORS(ushort, unsigned short)
LK_VECTORS(int, int) LK_VECTORS(uint, unsigned)
LK_VECTORS(long, long) LK_VECTORS(ulong, unsigned long)
LK_VECTORS(longlong, long long) LK_VECTORS(ulonglong, unsigned long long)
LK_VECTORS(float, float) LK_VECTORS(double, double)

struct dim3 {
    unsigned x, y, z;
    LK_FUNCTION constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

// Threads

template <int which> struct lk_indices {
    __declspec(property(get = get_x)) unsigned x;
    __declspec(property(get = get_y)) unsigned y;
    __declspec(property(get = get_z)) unsigned z;
    static LK_FUNCTION unsigned get_x() { return lk_index(which, 0); }
    static LK_FUNCTION unsigned get_y() { return lk_index(which, 1); }
    static LK_FUNCTION unsigned get_z() { return lk_index(which, 2); }
    LK_FUNCTION operator dim3() const { return {get_x(), get_y(), get_z()}; }
    LK_FUNCTION operator uint3() const { return {get_x(), get_y(), get_z()}; }
};
static const __device__ lk_indices<0> threadIdx{};
static const __device__ lk_indices<1> blockIdx{};
static const __device__ lk_indices<2> blockDim{};
static const __device__ lk_indices<3> gridDim{};
static const int warpSize = 32;
LK_FUNCTION unsigned lk_thread() { return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }
LK_FUNCTION int lk_lane() { return lk_thread() % 32; }

#define __syncthreads() lk_barrier(3)
LK_FUNCTION void __syncwarp(unsigned lanes = ~0u) { lk_warp_barrier(lanes, 1); }
LK_FUNCTION void __threadfence_block() {}  // here a thread's own accesses are always in order

// Warps. Each lane puts its value where all can see it, and waits. A trace leaves these moves out.

static __device__ unsigned long long lk_offered[32];

template <class T> LK_FUNCTION T lk_from_lane(unsigned lanes, T value, int source) {
    static_assert(sizeof(T) <= 8, "a shuffle moves at most 8 bytes");
    *(T *)&lk_offered[lk_lane()] = value;
    lk_warp_barrier(lanes, 0);
    // What comes from a lane that takes no part is undefined. These bits are NaN in every float.
    unsigned long long undefined = ~0ull;
    value = *(T *)(lk_lanes_present() >> source & 1 ? &lk_offered[source] : &undefined);
    lk_warp_barrier(lanes, 0);
    return value;
}
template <class T> LK_FUNCTION T __shfl_sync(unsigned lanes, T value, int source, int width = 32) {
    return lk_from_lane(lanes, value, (lk_lane() & -width) + (source & width - 1));
}
template <class T> LK_FUNCTION T __shfl_up_sync(unsigned lanes, T value, unsigned by, int width = 32) {
    return lk_from_lane(lanes, value, lk_lane() - (lk_lane() % width >= by % 32 ? by % 32 : 0));
}
template <class T> LK_FUNCTION T __shfl_down_sync(unsigned lanes, T value, unsigned by, int width = 32) {
    return lk_from_lane(lanes, value, lk_lane() + (lk_lane() % width + by % 32 < width ? by % 32 : 0));
}
template <class T> LK_FUNCTION T __shfl_xor_sync(unsigned lanes, T value, int bits, int width = 32) {
    int source = lk_lane() ^ bits & 31;
    return lk_from_lane(lanes, value, source / width <= lk_lane() / width ? source : lk_lane());
}
LK_FUNCTION unsigned __ballot_sync(unsigned lanes, int vote) {
    lk_offered[lk_lane()] = vote != 0;
    lk_warp_barrier(lanes, 0);
    unsigned votes = 0;
    for (int lane = 0; lane < 32; lane++) votes |= (lk_offered[lane] & 1) << lane;
    votes &= lk_lanes_present();
    lk_warp_barrier(lanes, 0);
    return votes;
}
LK_FUNCTION int __any_sync(unsigned lanes, int vote) { return __ballot_sync(lanes, vote) != 0; }
LK_FUNCTION int __all_sync(unsigned lanes, int vote) { return __ballot_sync(lanes, !vote) == 0; }

// Memory

template <class T> LK_FUNCTION T __ldg(const T *p) { return *p; }
template <class T> LK_FUNCTION T __ldca(const T *p) { return *p; }
template <class T> LK_FUNCTION T __ldcg(const T *p) { return *p; }
template <class T> LK_FUNCTION T __ldcs(const T *p) { return *p; }
template <class T> LK_FUNCTION void __stcg(T *p, T x) { *p = x; }
template <class T> LK_FUNCTION void __stcs(T *p, T x) { *p = x; }
#define memcpy __builtin_memcpy
#define memset __builtin_memset

// Only one thread runs at a time, so a read and a write that are marked atomic will do.
#define LK_ATOMIC(S, name, result, ...) \
    LK_FUNCTION S name(S *p, __VA_ARGS__) { \
        S old, next; \
        __atomic_load(p, &old, __ATOMIC_RELAXED); \
        next = result; \
        __atomic_store(p, &next, __ATOMIC_RELAXED); \
        return old; \
    }
#define LK_INTEGER_ATOMICS(S) \
    LK_ATOMIC(S, atomicAdd, old + x, S x) LK_ATOMIC(S, atomicExch, x, S x) \
    LK_ATOMIC(S, atomicMin, x < old ? x : old, S x) LK_ATOMIC(S, atomicMax, x > old ? x : old, S x) \
    LK_ATOMIC(S, atomicAnd, old & x, S x) LK_ATOMIC(S, atomicOr, old | x, S x) \
    LK_ATOMIC(S, atomicXor, old ^ x, S x) LK_ATOMIC(S, atomicCAS, old == expected ? x : old, S expected, S x)
LK_INTEGER_ATOMICS(int) LK_INTEGER_ATOMICS(unsigned) LK_INTEGER_ATOMICS(unsigned long long)
LK_ATOMIC(int, atomicSub, old - x, int x) LK_ATOMIC(unsigned, atomicSub, old - x, unsigned x)
LK_ATOMIC(unsigned, atomicInc, old >= last ? 0 : old + 1, unsigned last)
LK_ATOMIC(unsigned, atomicDec, old == 0 || old > last ? last : old - 1, unsigned last)
LK_ATOMIC(float, atomicAdd, old + x, float x) LK_ATOMIC(double, atomicAdd, old + x, double x)
LK_ATOMIC(float, atomicExch, x, float x)

// Arithmetic

#define LK_EXTREMES(R, X, Y) \
    LK_FUNCTION R min(X x, Y y) { return (R)x < (R)y ? x : y; } \
    LK_FUNCTION R max(X x, Y y) { return (R)x > (R)y ? x : y; }
#define LK_INTEGER_FUNCTIONS(S) \
    LK_EXTREMES(S, S, S) LK_EXTREMES(unsigned S, unsigned S, unsigned S) \
    LK_EXTREMES(unsigned S, S, unsigned S) LK_EXTREMES(unsigned S, unsigned S, S) \
    LK_FUNCTION S abs(S x) { return x < 0 ? -x : x; }
LK_INTEGER_FUNCTIONS(int) LK_INTEGER_FUNCTIONS(long) LK_INTEGER_FUNCTIONS(long long)
// If one argument is NaN, these functions return the other.
#define LK_REAL_EXTREMES(R, X, Y) \
    LK_FUNCTION R min(X x, Y y) { return __builtin_elementwise_minnum(R(x), R(y)); } \
    LK_FUNCTION R max(X x, Y y) { return __builtin_elementwise_maxnum(R(x), R(y)); }
LK_REAL_EXTREMES(float, float, float) LK_REAL_EXTREMES(double, double, double)
LK_REAL_EXTREMES(double, float, double) LK_REAL_EXTREMES(double, double, float)
LK_FUNCTION float abs(float x) { return __builtin_fabsf(x); }
LK_FUNCTION double abs(double x) { return __builtin_fabs(x); }

// As in C++, the result is a float if every argument is one, and otherwise a double.
template <class... T> using lk_real = std::conditional_t<(std::is_same_v<T, float> && ...), float, double>;
#define LK_MATHS(name) \
    template <class... T> LK_FUNCTION lk_real<T...> name(T... x) { \
        if constexpr (std::is_same_v<lk_real<T...>, float>) return __builtin_##name##f(x...); \
        else return __builtin_##name(x...); \
    } \
    namespace std { using ::name; }
#define LK_MATHS1(name) LK_MATHS(name) LK_FUNCTION float name##f(float x) { return name(x); }
#define LK_MATHS2(name) LK_MATHS(name) LK_FUNCTION float name##f(float x, float y) { return name(x, y); }
LK_MATHS1(fabs) LK_MATHS1(sqrt) LK_MATHS1(floor) LK_MATHS1(ceil) LK_MATHS1(trunc) LK_MATHS1(round)
LK_MATHS1(rint) LK_MATHS1(exp) LK_MATHS1(exp2) LK_MATHS1(log) LK_MATHS1(log2) LK_MATHS1(log10)
LK_MATHS1(sin) LK_MATHS1(cos) LK_MATHS1(tan) LK_MATHS1(tanh) LK_MATHS1(atan) LK_MATHS1(erf)
LK_MATHS2(fmin) LK_MATHS2(fmax) LK_MATHS2(pow) LK_MATHS2(fmod) LK_MATHS2(copysign) LK_MATHS(fma)
namespace std { using ::abs; }
LK_FUNCTION float fmaf(float x, float y, float z) { return fma(x, y, z); }
LK_FUNCTION float rsqrtf(float x) { return 1 / sqrtf(x); }
LK_FUNCTION float rsqrt(float x) { return rsqrtf(x); }
LK_FUNCTION double rsqrt(double x) { return 1 / sqrt(x); }
template <class T> LK_FUNCTION bool isnan(T x) { return __builtin_isnan(x); }
template <class T> LK_FUNCTION bool isinf(T x) { return __builtin_isinf(x); }
template <class T> LK_FUNCTION bool isfinite(T x) { return __builtin_isfinite(x); }

LK_FUNCTION float __fmaf_rn(float x, float y, float z) { return fma(x, y, z); }
LK_FUNCTION double __fma_rn(double x, double y, double z) { return fma(x, y, z); }
#define LK_ROUNDED(S, name, sign) \
    LK_FUNCTION S name(S x, S y) { _Pragma("clang fp contract(off)") return x sign y; }
LK_ROUNDED(float, __fadd_rn, +) LK_ROUNDED(float, __fsub_rn, -) LK_ROUNDED(float, __fmul_rn, *)
LK_ROUNDED(float, __fdiv_rn, /) LK_ROUNDED(double, __dadd_rn, +) LK_ROUNDED(double, __dmul_rn, *)
// CUDA gives only a bound for the error of these three. Here they are as exact as the plain ones.
LK_FUNCTION float __expf(float x) { return expf(x); }
LK_FUNCTION float __logf(float x) { return logf(x); }
LK_FUNCTION float __fdividef(float x, float y) { return x / y; }

#define LK_SAME_BITS(name, From, To) LK_FUNCTION To name(From x) { return __builtin_bit_cast(To, x); }
LK_SAME_BITS(__float_as_int, float, int) LK_SAME_BITS(__int_as_float, int, float)
LK_SAME_BITS(__float_as_uint, float, unsigned) LK_SAME_BITS(__uint_as_float, unsigned, float)
LK_SAME_BITS(__double_as_longlong, double, long long) LK_SAME_BITS(__longlong_as_double, long long, double)
LK_FUNCTION int __float2int_rn(float x) { return rintf(x); }
LK_FUNCTION float __int2float_rn(int x) { return x; }
LK_FUNCTION int __popc(unsigned x) { return __builtin_popcount(x); }
LK_FUNCTION int __ffs(int x) { return __builtin_ffs(x); }
LK_FUNCTION int __clz(int x) { return x ? __builtin_clz(x) : 32; }
LK_FUNCTION int __dp4a(int x, int y, int sum) {
    for (int bit = 0; bit < 32; bit += 8) sum += int8_t(x >> bit) * int8_t(y >> bit);
    return sum;
}

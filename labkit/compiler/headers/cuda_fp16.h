// CUDA's float16, and pairs of them. Each operation rounds its result to float16.
#pragma once
typedef _Float16 half, __half;
struct __align__(4) half2 { half x, y; };
typedef half2 __half2;

LK_FUNCTION half __float2half(float x) { return x; }
LK_FUNCTION half __float2half_rn(float x) { return x; }
LK_FUNCTION half __int2half_rn(int x) { return x; }
LK_FUNCTION float __half2float(half x) { return x; }
LK_SAME_BITS(__half_as_ushort, half, unsigned short) LK_SAME_BITS(__ushort_as_half, unsigned short, half)

LK_FUNCTION half2 make_half2(half x, half y) { return {x, y}; }
LK_FUNCTION half2 __halves2half2(half x, half y) { return {x, y}; }
LK_FUNCTION half2 __half2half2(half x) { return {x, x}; }
LK_FUNCTION half2 __float2half2_rn(float x) { return {half(x), half(x)}; }
LK_FUNCTION half2 __floats2half2_rn(float x, float y) { return {half(x), half(y)}; }
LK_FUNCTION half2 __float22half2_rn(float2 v) { return {half(v.x), half(v.y)}; }
LK_FUNCTION float2 __half22float2(half2 v) { return {v.x, v.y}; }
LK_FUNCTION half __low2half(half2 v) { return v.x; }
LK_FUNCTION half __high2half(half2 v) { return v.y; }
LK_FUNCTION float __low2float(half2 v) { return v.x; }
LK_FUNCTION float __high2float(half2 v) { return v.y; }
LK_FUNCTION half2 __low2half2(half2 v) { return {v.x, v.x}; }
LK_FUNCTION half2 __high2half2(half2 v) { return {v.y, v.y}; }
LK_FUNCTION half2 __lowhigh2highlow(half2 v) { return {v.y, v.x}; }

#define LK_HALF_OPERATION(name, sign) \
    LK_FUNCTION half name(half x, half y) { return x sign y; } \
    LK_FUNCTION half2 name##2(half2 v, half2 w) { return {name(v.x, w.x), name(v.y, w.y)}; } \
    LK_FUNCTION half2 operator sign(half2 v, half2 w) { return name##2(v, w); } \
    LK_FUNCTION half2 &operator sign##=(half2 &v, half2 w) { return v = name##2(v, w); }
LK_HALF_OPERATION(__hadd, +) LK_HALF_OPERATION(__hsub, -) LK_HALF_OPERATION(__hmul, *)
LK_FUNCTION half __hdiv(half x, half y) { return x / y; }
LK_FUNCTION half __hfma(half x, half y, half z) { return double(x) * double(y) + double(z); }
LK_FUNCTION half2 __hfma2(half2 u, half2 v, half2 w) { return {__hfma(u.x, v.x, w.x), __hfma(u.y, v.y, w.y)}; }
LK_FUNCTION half __hneg(half x) { return -x; }
LK_FUNCTION half __habs(half x) { return fabsf(x); }
LK_FUNCTION half __hmin(half x, half y) { return fminf(x, y); }
LK_FUNCTION half __hmax(half x, half y) { return fmaxf(x, y); }
LK_FUNCTION half hexp(half x) { return expf(x); }
LK_FUNCTION half hsqrt(half x) { return sqrtf(x); }

LK_ATOMIC(half, atomicAdd, old + x, half x)
LK_FUNCTION half2 atomicAdd(half2 *p, half2 v) { return {atomicAdd(&p->x, v.x), atomicAdd(&p->y, v.y)}; }

// The parts of C++'s library that kernels use. NVRTC gets this file too, since it has no library.
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t, ushort;
typedef unsigned int uint32_t, uint;
typedef unsigned long long uint64_t;
typedef unsigned long ulong;
typedef decltype(sizeof 0) size_t;
typedef decltype((char *)0 - (char *)0) ptrdiff_t, ssize_t;
#ifndef __CUDACC_RTC__
typedef ptrdiff_t intptr_t;
typedef size_t uintptr_t;
#endif
#ifndef NULL
#define NULL 0
#endif
#define INFINITY __int_as_float(0x7f800000)
#define CUDART_INF_F INFINITY
#define NAN __int_as_float(0x7fffffff)
#define M_PI 3.14159265358979323846

namespace std {
using ::int8_t, ::int16_t, ::int32_t, ::int64_t, ::uint8_t, ::uint16_t, ::uint32_t, ::uint64_t;
using ::size_t, ::ptrdiff_t;
template <class T> LK_FUNCTION constexpr T min(T x, T y) { return y < x ? y : x; }
template <class T> LK_FUNCTION constexpr T max(T x, T y) { return x < y ? y : x; }
template <class T> LK_FUNCTION void swap(T &x, T &y) { T old = x; x = y; y = old; }
template <class T, class U> struct is_same { static constexpr bool value = false; };
template <class T> struct is_same<T, T> { static constexpr bool value = true; };
template <class T, class U> constexpr bool is_same_v = is_same<T, U>::value;
template <bool, class T = void> struct enable_if {};
template <class T> struct enable_if<true, T> { using type = T; };
template <bool test, class T = void> using enable_if_t = typename enable_if<test, T>::type;
template <bool, class T, class U> struct conditional { using type = U; };
template <class T, class U> struct conditional<true, T, U> { using type = T; };
template <bool test, class T, class U> using conditional_t = typename conditional<test, T, U>::type;
}

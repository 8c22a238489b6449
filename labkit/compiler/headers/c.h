// The parts of C's library that kernels use, alike on every system.
// `nodebug` gives a function's instructions the line of its caller.
#define LK_FUNCTION static inline __attribute__((always_inline, nodebug))
#include <stdalign.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
typedef ptrdiff_t ssize_t;

// runtime.c defines these functions. LK_TIMED is set for the build that runs with no checks.
int lk_printf(const char *format, ...);
#ifdef LK_TIMED
LK_FUNCTION void *lk_allocate(size_t bytes) {
    char *start = __builtin_malloc(bytes + 256 + sizeof(void *));
    void **aligned = (void **)((uintptr_t)(start + 256 + sizeof(void *)) & -(uintptr_t)256);
    return start ? (aligned[-1] = start, aligned) : NULL;
}
LK_FUNCTION void lk_free(void *memory) { if (memory) __builtin_free(((void **)memory)[-1]); }
LK_FUNCTION void lk_assert(int holds) { if (!holds) __builtin_trap(); }
#else
void *lk_allocate(size_t bytes);
void lk_free(void *memory);
void lk_assert(int holds);
#endif

// <stdlib.h>, <mm_malloc.h> and <assert.h>
#define __MM_MALLOC_H
#define malloc(bytes) lk_allocate(bytes)
#define aligned_alloc(alignment, bytes) lk_allocate(bytes)
#define memalign(alignment, bytes) lk_allocate(bytes)
#define _mm_malloc(bytes, alignment) lk_allocate(bytes)
#define _aligned_malloc(bytes, alignment) lk_allocate(bytes)
#define posix_memalign(place, alignment, bytes) ((*(place) = lk_allocate(bytes)) ? 0 : 12)
#define calloc(count, size) lk_zeros((size_t)(count) * (size))
LK_FUNCTION void *lk_zeros(size_t bytes) { return __builtin_memset(lk_allocate(bytes), 0, bytes); }
#define free(memory) lk_free(memory)
#define _mm_free(memory) lk_free(memory)
#define _aligned_free(memory) lk_free(memory)
#define alloca(bytes) __builtin_alloca(bytes)
#define EXIT_FAILURE 1
#define exit(status) lk_assert(0)
#define abort() lk_assert(0)
#define static_assert _Static_assert
#ifdef NDEBUG
#define assert(test) ((void)0)
#else
#define assert(test) lk_assert(!!(test))
#endif

// <stdio.h> and <string.h>
#define printf(...) lk_printf(__VA_ARGS__)
#define fprintf(stream, ...) lk_printf(__VA_ARGS__)
#define puts(text) lk_printf("%s\n", text)
#define perror(text) lk_printf("%s\n", text)
#define fflush(stream) 0
#define memcpy(...) __builtin_memcpy(__VA_ARGS__)
#define memmove(...) __builtin_memmove(__VA_ARGS__)
#define memset(...) __builtin_memset(__VA_ARGS__)

// <math.h>
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define HUGE_VAL __builtin_inf()
#define isnan(x) __builtin_isnan(x)
#define isinf(x) __builtin_isinf(x)
int abs(int);
long labs(long);
#define LK_MATHS1(name) double name(double); float name##f(float);
#define LK_MATHS2(name) double name(double, double); float name##f(float, float);
LK_MATHS1(fabs) LK_MATHS1(sqrt) LK_MATHS1(floor) LK_MATHS1(ceil) LK_MATHS1(trunc) LK_MATHS1(round)
LK_MATHS1(rint) LK_MATHS1(exp) LK_MATHS1(exp2) LK_MATHS1(log) LK_MATHS1(log2) LK_MATHS1(log10)
LK_MATHS1(sin) LK_MATHS1(cos) LK_MATHS1(tan) LK_MATHS1(tanh) LK_MATHS1(atan) LK_MATHS1(erf)
LK_MATHS2(fmin) LK_MATHS2(fmax) LK_MATHS2(pow) LK_MATHS2(fmod) LK_MATHS2(copysign)
double fma(double, double, double);
float fmaf(float, float, float);

// <omp.h>. OpenMP's pragmas are ignored, so there is one thread.
LK_FUNCTION int omp_get_thread_num(void) { return 0; }
LK_FUNCTION int omp_get_num_threads(void) { return 1; }
LK_FUNCTION int omp_get_max_threads(void) { return 1; }
LK_FUNCTION void omp_set_num_threads(int count) {}

// Overloads that treat whole numbers as doubles. nvcc takes them from <cmath>, which NVRTC lacks.
#define LK_MATHS(name) \
    template <class... T> LK_FUNCTION double name(T... x) { return name(double(x)...); } \
    namespace std { using ::name; }
LK_MATHS(fabs) LK_MATHS(sqrt) LK_MATHS(floor) LK_MATHS(ceil) LK_MATHS(trunc) LK_MATHS(round)
LK_MATHS(rint) LK_MATHS(exp) LK_MATHS(exp2) LK_MATHS(log) LK_MATHS(log2) LK_MATHS(log10)
LK_MATHS(sin) LK_MATHS(cos) LK_MATHS(tan) LK_MATHS(tanh) LK_MATHS(atan) LK_MATHS(erf)
LK_MATHS(fmin) LK_MATHS(fmax) LK_MATHS(pow) LK_MATHS(fmod) LK_MATHS(copysign) LK_MATHS(fma)
namespace std { using ::abs; }

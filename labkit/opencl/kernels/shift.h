// The power of two that takes a line's largest element, given as bits, to just under 2^15.
#define SHIFT(bits) (141 - ((bits) >> 23))

// Returns x · 2^n, much faster than ldexp. 2^n may lie beyond float32, so it goes in two factors.
float scaled(float x, int n)
{
    int first = n >> 1, second = n - first;
    return x * as_float((max(first, -126) + 127) << 23) * as_float((max(second, -126) + 127) << 23);
}

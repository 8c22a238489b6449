// The power of two that takes a line's largest element, given as bits, to just under 2^15.
#define SHIFT(bits) (141 - ((bits) >> 23))

// A strided copy that converts its elements. Offsets and strides count elements.
kernel void convert(int rows, int cols,
                    global const FROM *in, long in_offset, long in_row, long in_col,
                    global TO *out, long out_offset, long out_row, long out_col)
{
    int col = get_global_id(0), row = get_global_id(1);
    if (row >= rows || col >= cols) return;
    in += in_offset + row * in_row + col * in_col;
    out += out_offset + row * out_row + col * out_col;

#if FROM_HALF
    float value = vload_half(0, in);
#else
    FROM value = *in;
#endif
#if TRUTH
    value = value != 0;
#endif
#ifdef LOWEST  // a distance that is too long for the new type must not wrap round to a short one
    value = clamp(value, LOWEST, HIGHEST);
#endif
#ifdef FROM_IDENTITY  // "no edge" stays "no edge"
#define RESULT (*in == FROM_IDENTITY ? TO_IDENTITY : value)
#else
#define RESULT value
#endif
#if TO_HALF
    vstore_half((float)RESULT, 0, out);
#else
    *out = RESULT;
#endif
}

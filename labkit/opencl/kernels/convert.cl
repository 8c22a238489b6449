// A strided copy that converts its elements. Offsets and strides count elements.
kernel void convert(int rows, int cols,
                    global const FROM *in, long in_offset, long in_row, long in_col,
                    global TO *out, long out_offset, long out_row, long out_col)
{
    int col = get_global_id(0), row = get_global_id(1);
    if (row < rows && col < cols)
        WRITE(READ(in + in_offset + row * in_row + col * in_col),
              out + out_offset + row * out_row + col * out_col);
}

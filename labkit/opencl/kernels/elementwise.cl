// For operands that already live on the device: what NumPy does for those on the host.

// x = alpha * x + beta * y, where a term whose factor is 0 is not read.
kernel void scale_add(int count, T alpha, global T *x, T beta, global const T *y)
{
    int i = get_global_id(0);
    if (i < count) x[i] = (alpha != 0 ? alpha * x[i] : 0) + (beta != 0 ? beta * y[i] : 0);
}

kernel void fill(int count, T value, global T *x)
{
    if (get_global_id(0) < count) x[get_global_id(0)] = value;
}

kernel void first_nan(int count, global const T *x, global int *first)
{
    int i = get_global_id(0);
    if (i < count && x[i] != x[i]) atomic_min(first, i);
}

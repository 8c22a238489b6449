// Kernels that do one thing each, to find the most that a device can do of it.

// Chains of multiply-adds that neither wait for each other nor touch memory.
kernel void arithmetic(int steps, global VECTOR *data)
{
    VECTOR x = data[get_global_id(0)], sums[CHAINS];
    #pragma unroll
    for (int i = 0; i < CHAINS; i++) sums[i] = x + (float)i;
    #pragma unroll 16
    for (int step = 0; step < steps; step++)
        #pragma unroll
        for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * x + x;
    #pragma unroll
    for (int i = 0; i < CHAINS; i++) x += sums[i];
    data[get_global_id(0)] = x;
}

// Each item adds up `reads` vectors that lie `step` apart, wrapping round within `mask`.
kernel void reading(int reads, int spacing, int step, int mask,
                    global const VECTOR *data, global VECTOR *out)
{
    VECTOR sums[4] = {0, 0, 0, 0};
    uint at = get_global_id(0) * spacing;
    for (int read = 0; read < reads; read += 4)
        #pragma unroll
        for (int i = 0; i < 4; i++, at += step) sums[i] += data[at & mask];
    out[get_global_id(0)] = sums[0] + sums[1] + sums[2] + sums[3];
}

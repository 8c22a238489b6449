// labkit: local=(4, 4)
__kernel void multiply(__global int *out, __global const int *first, __global const int *second,
                       uint numARows, uint numAColumns, uint numBRows, uint numBColumns)
{
    uint col = get_global_id(0), row = get_global_id(1);
    if (row < numARows && col < numBColumns) {
        int sum = 0;
        for (uint k = 0; k < numBRows; ++k)
            sum += first[row * numAColumns + k] * second[k * numBColumns + col];
        out[row * numBColumns + col] = sum;
    }
}

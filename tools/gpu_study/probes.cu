// Each of these finds one of the GPU's limits.
extern "C" {

// One thread follows a chain of indices, so each read waits for the last.
__global__ void chase(const unsigned *next, unsigned start, int steps, long long *result) {
    unsigned at = start;
    long long before = clock64();
    for (int i = 0; i < steps; i++) at = __ldcg(next + at);
    result[0] = clock64() - before, result[1] = at;
}

// It reads past L1.
__global__ void stream(const float4 *x, int length, int rounds, float *result) {
    float sum = 0;
    for (int round = 0; round < rounds; round++)
        for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < length; i += gridDim.x * blockDim.x) {
            float4 four = __ldcg(x + (i + round * 8192) % length);
            sum += four.x + four.y + four.z + four.w;
        }
    if (sum == 1) *result = sum;
}

// Each lane writes to a sector of its own.
__global__ void scatter(float *x, int length) { x[(blockIdx.x * blockDim.x + threadIdx.x) * 1056u % length] = 1; }

__global__ void contend(float *total) { atomicAdd(total, 1); }

__global__ void nothing() {}
}

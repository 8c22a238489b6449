// Each element takes DEGREE multiply-adds.
kernel void polynomial(int N, global const float *A, global float *B)
{
    float x = A[get_global_id(0)], y = 1;
    for (int i = 0; i < DEGREE; i++) y = y * x + 0.25f;
    B[get_global_id(0)] = y;
}

// labkit: order="F", accumulate=True
// The classic assignment: column-major, square, and it adds to C. Panels are copied first.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <cblas.h>

#define BLOCK 8
#define min(x, y) ((x) < (y) ? (x) : (y))
const char *description = "Packed, in blocks";
static double a_block[BLOCK][BLOCK];

static void multiply(int n, int rows, int depth, const double *b_panel, double *C) {
    for (int j = 0; j < n; j++)
        for (int k = 0; k < depth; k++)
            for (int i = 0; i < rows; i++) C[i + j * n] += a_block[k][i] * b_panel[k + j * BLOCK];
}

void square_dgemm(int n, double *A, double *B, double *C) {
    double *b_panel = malloc(n * BLOCK * sizeof(double));
    for (int k0 = 0; k0 < n; k0 += BLOCK) {
        int depth = min(BLOCK, n - k0);
        for (int j = 0; j < n; j++) memcpy(b_panel + j * BLOCK, B + k0 + j * n, depth * sizeof(double));
        for (int i0 = 0; i0 < n; i0 += BLOCK) {
            int rows = min(BLOCK, n - i0);
            for (int k = 0; k < depth; k++)
                for (int i = 0; i < rows; i++) a_block[k][i] = A[i0 + i + (k0 + k) * n];
            multiply(n, rows, depth, b_panel, C + i0);
        }
    }
    free(b_panel);
}

int main(void) {
    cblas_dgemm(CblasColMajor);
    printf("%s\n", description);
}

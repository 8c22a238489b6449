// Loads and stores of n adjacent elements. OpenCL names them by n: vload4, vstore4.
#define PASTE(name, n) name##n
#define LOAD(n, p) PASTE(vload, n)(0, p)
#define STORE(n, value, p) PASTE(vstore, n)(value, 0, p)
#define LOAD_HALVES(n, p) PASTE(vload_half, n)(0, p)
// It has no vector of one, so that is a plain number.
#define vload1(offset, p) ((p)[offset])
#define vstore1(value, offset, p) ((p)[offset] = (value))
#define vload_half1 vload_half

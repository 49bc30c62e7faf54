// The matrix loops for float64.
typedef double Real;
#define LOOPS_NAME AT_LEVEL(matrix_loops_float64)

#include "kernels/cpu/loops/matrix.h"

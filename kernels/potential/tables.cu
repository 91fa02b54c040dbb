// The kernels that make a pass's tables. Each of their blocks takes one mixture, whatever the layout.

#include "potential/fit.cuh"
#if IS_BACKWARD
#include "potential/power_sums.cuh"
#endif

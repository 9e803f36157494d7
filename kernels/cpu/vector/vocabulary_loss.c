#include "kernels/cpu/vector/target.h"

CPU_KERNEL(vocabulary_loss) = {0};

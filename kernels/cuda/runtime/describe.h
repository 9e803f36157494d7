#pragma once

#include "base/facts.h"

/* The toolkit, the driver, each GPU and the libraries. It goes on past whatever is missing. */
void cuda_describe(Facts *facts);

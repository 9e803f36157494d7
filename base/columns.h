#pragma once

/* The most channels or features of a sample, and the most outputs of a model. */
enum { MAX_COLUMNS = 1 << 24 };

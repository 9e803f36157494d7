#pragma once

/* Of a sample's channels or features, and of a model's outputs. A plan holds numbers for each. */
enum { MAX_COLUMNS = 1 << 24 };

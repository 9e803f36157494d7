/* From the paths of a source of text to its files. */
#pragma once

#include "data/dataset.h"

/* The files that a source's paths name. A folder gives its entries in bytewise order, at any depth,
 * without the hidden ones. Leaves the field alone. */
bool listing_make(TextFiles *files, const Source *source, Arena *arena, Error *err);

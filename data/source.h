/* How a recipe states a SplitFiles. Which forms a format takes is for its reader to say. */
#pragma once

#include "data/dataset.h"

/* The first takes a path, a list of paths or two files, and the second a percentage too. */
extern const FieldType field_source, field_source_or_part;
extern const Section source_section;

/* Whether it names files of its own. */
bool source_has_files(const SplitFiles *source);

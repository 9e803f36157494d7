/* The Reader of any format that keeps inputs in one array file and labels in another. */
#pragma once

#include "data/array.h"
#include "data/reader.h"

/* Describes an array whose `file` is mapped and not empty. Its caller names the file in errors. */
typedef bool ArrayParser(Array *array, const char *path, const Commons *commons, Error *err);

bool array_pair_open(Samples *samples, const Source *source, ArrayParser *parse, Error *err);
bool array_pair_load(void *sample, const Samples *samples, int64_t index, Error *err);
void array_pair_close(void *state);

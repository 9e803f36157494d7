/* The Source of any format that keeps inputs in one array file and labels in another. */
#pragma once

#include "data/sources/array.h"
#include "data/sources/source.h"

/* Describes an array whose `file` is mapped and not empty. Its caller names the file in errors. */
typedef bool ArrayParser(Array *array, const char *path, const HostShared *host_shared, Error *err);

ArrayParser npy_parse;

/* The array is to be released even if this fails. */
bool array_open(Array *array, FileRef from, ArrayParser *parse, const DataRequest *request,
                Error *err);

/* For a parser, before it reads any value. */
bool array_check_limits(const Array *array, Error *err);

/* Refuses a shape that is not one of samples. */
bool array_check_inputs(const Array *inputs, FileRef from, Error *err);

bool array_pair_open(Samples *samples, const OpenArgs *args, ArrayParser *parse, Error *err);
bool array_pair_load(void *sample, const Samples *samples, LoadArgs args, Error *err);
void array_pair_close(void *state);

/* The Source of any format that keeps inputs in one array file and labels in another. */
#pragma once

#include "data/sources/array.h"
#include "data/sources/source.h"

/* Describes an array whose `file` is mapped and not empty. Its caller names the file in errors. */
typedef bool ArrayParser(Array *array, const char *path, const HostShared *host_shared, Error *err);

ArrayParser npy_parse;

/* Describes the array of a .npy file's bytes, and borrows them. */
bool npy_describe(Array *array, Bytes file, Error *err);

/* Of one member of a .npz archive, whose `path` is "archive.npz/member". */
ArrayParser npz_parse;

/* Turns the path of an archive into that of its test inputs, by their usual names. A path that
 * names a member already stays as it is. */
bool npz_find_inputs(const char **path, Arena *arena, Error *err);

/* The file that holds an array: the archive where the path is a member's, and else the path. */
PathText array_file_path(const char *path);

/* The array is to be released even if this fails. */
bool array_open(Array *array, FileRef from, ArrayParser *parse, const DataRequest *request,
                Error *err);

/* For a parser, before it reads any value. */
bool array_check_limits(const Array *array, Error *err);

/* Refuses a shape that is not one of samples. */
bool array_check_inputs(const Array *inputs, FileRef from, Error *err);

/* The split's `labels`, or its `targets`. */
FileRef array_labels_ref(const SplitFiles *files);

bool array_pair_open(Samples *samples, const OpenArgs *args, ArrayParser *parse, Error *err);
/* The same for samples that have their `inputs_from` and `labels_from`. */
bool array_pair_read(Samples *samples, const OpenArgs *args, ArrayParser *parse, Error *err);
bool array_pair_load(void *sample, const Samples *samples, LoadArgs args, Error *err);
void array_pair_close(void *state);

/* Which files each split of text or tokens has, where the splits' paths overlap. */
#pragma once

#include "data/dataset.h"

/* A folder is read without what another split names within it. A training folder also loses the
 * links to, and the copies of, the files of validation and test. Only a path that two splits both
 * name is in both. A split that has no paths, or that the request does not open, gets no files. */
bool split_files_list(TextFiles files[SPLIT_COUNT], const DataSettings *settings,
                      const DataRequest *request, Notes *notes, Arena *arena, Error *err);

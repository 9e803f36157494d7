/* Files whose names say that they are for scoring, though a training folder has them. */
#pragma once

#include "data/source.h"
#include "data/text/listing.h"

/* Refuses a training folder that has the splits of a data set side by side, such as wiki.train.txt
 * and wiki.test.txt. `train` lists `source`, without what the other splits have. */
bool split_names_check(const Listing *train, const SplitFiles *source, Arena *arena, Error *err);

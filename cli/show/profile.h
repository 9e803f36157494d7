/* A profile, with each row beside its roofline, as JSON and as a table. */
#pragma once

#include "train/profile/profiler.h"

#include <jansson.h>

json_t *profile_json(const Profile *profile, const Job *job);

/* Prints the top of that to standard output. */
void profile_print(const json_t *profile);

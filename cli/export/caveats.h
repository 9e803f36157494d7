/* Where an exported image model, under the other library's own preprocessing, would not predict
 * what Lockstep does. */
#pragma once

#include "train/job/job.h"

/* Warns of what a config.json cannot express, and notes what the caller must do itself. */
void export_print_caveats(Job *job);

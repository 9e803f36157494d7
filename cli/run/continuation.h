/* What may change when a run goes on from a checkpoint, and the schedule that it then follows. */
#pragma once

#include "cli/run/recorder.h"

/* Reads the recipe of the run so far, `document`, into `earlier`, and refuses a job that would not
 * give that run's result. With `extending`, its duration and `lr` may differ. */
bool continuation_check_recipe(Recipe *earlier, Job *job, const Item *document, const char *folder,
                               bool extending, Error *err);

/* On rank 0: joins the job's schedule to that of the run so far, at its checkpoint. An extension
 * whose rate would jump up gets an lr.rewarm. */
bool continuation_join_schedule(Job *job, const Recipe *earlier, const History *history,
                                bool extending, Error *err);

/* On every rank: takes over rank 0's schedule. */
bool continuation_share_schedule(Job *job, Error *err);

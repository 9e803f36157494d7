/* What the commands that use devices share: from a recipe to an open job on every rank. */
#pragma once

#include "cli/commands/command.h"
#include "train/launch.h"

typedef struct Session {
    const Arguments *arguments;
    const char *run_folder; /* that may hold the run to continue or score; or NULL */
    Launch launch;
    Job job;
    void *context; /* the command's own */
    int status;    /* to exit with, if the work does not fail */
} Session;

typedef bool SessionWork(Session *session, Error *err);

/* With one in its Arguments, a run leaves its data open for the next to use if it can. A data set
 * points into the job that opened it, so all of that is kept. Starts zeroed. */
typedef struct KeptData {
    Session *lender;
    uint64_t key; /* job_data_key */
} KeptData;

void kept_data_free(KeptData *kept);

/* Calls `work` in every process that holds a rank, once the job is open. Returns the
 * exit status. */
int session_run(const Arguments *arguments, const char *recipe, SessionWork *work);
/* session_run for the recipe of the run folder that is the command's subject. */
int session_run_folder(const Arguments *arguments, SessionWork *work);

/* The same, with `open` in place of job_open. */
int session_open_folder(const Arguments *arguments, SessionWork *open, SessionWork *work,
                        void *context);

/* The same for a subject that is a recipe or weights, to be used as they are. */
int session_open_pretrained(const Arguments *arguments, SessionWork *open, SessionWork *work,
                            void *context);

/* For Job.saved_recipe. NULL if it cannot be read, which whatever needs the run then reports. */
const Recipe *session_saved_recipe(Arena *arena, const char *folder);

/* Ends a command that cannot start. Of a launcher's tasks, only one prints the reason. */
int session_refuse(Error *err);

/* Reads the recipe with its overrides, and places the job. `group` is NULL unless this is a rank.
 */
bool session_place(Job *job, const char *recipe, const Arguments *arguments, ProcessGroup *group,
                   Error *err);

/* For Job.report_work. */
void session_report_work(const char *message);

/* The weights of step 0: from model.weights, or else from the seed. */
bool session_start_weights(Snapshot *snapshot, Job *job, Error *err);
/* Finds what a run would of model.weights, and keeps nothing. */
bool session_check_weights(Job *job, Error *err);

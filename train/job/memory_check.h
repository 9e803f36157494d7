/* What to tell a user whose job needs more memory than there is: the settings that fit, and what
 * each does to the result. */
#pragma once

#include "train/job/job.h"

/* Some memory, and a way to learn what a job takes of it. Larger gauges start with this. */
typedef struct Gauge {
    const Job *job;
    bool training;
    int64_t room; /* that a job may take */
    /* If a variant of the job fits, sets `bytes` to what it takes. */
    bool (*fits)(int64_t *bytes, struct Gauge *gauge, const Job *variant);
} Gauge;

/* Appends the remedies for a job that does not fit, or that there is none. */
void memory_advise(Gauge *gauge, Error *err);

/* What a device needs beside its libraries' workspace: its blocks, and its compiled programs. */
int64_t memory_device_bytes(const Job *job, bool training);

/* The most that the job holds of this host's memory, in all its processes, with the data. */
int64_t memory_host_bytes(const Job *job);
/* The same without the kernels' scratch, which takes compiling them. */
int64_t memory_planned_bytes(const Job *job);
/* Refuses a job that needs more than there is, with the remedies. */
bool memory_check_host(const Job *job, Error *err);
/* Those alone, for a job that has run out. */
void memory_advise_host(const Job *job, Error *err);

struct Rank;

/* Appends the remedies after a rank has run out of memory, which it then can only close. `started`
 * is whether rank_open succeeded. For one rank alone. */
void memory_explain(struct Rank *rank, bool started, Error *err);

/* What to tell a user whose job needs more memory than there is: the settings that fit, and what
 * each does to the result. */
#pragma once

#include "train/job/job.h"

/* The memory that is available, and a way to measure what a job takes of it. A device's budget
 * starts with this struct. */
typedef struct MemoryBudget {
    const Job *job;
    bool training;
    int64_t room; /* that a job may take */
    /* If a variant of the job fits, sets `bytes` to what it takes. */
    bool (*fits)(int64_t *bytes, struct MemoryBudget *budget, const Job *variant);
} MemoryBudget;

/* Appends the remedies for a job that does not fit, or that there is none. */
void memory_advise(MemoryBudget *budget, Error *err);

/* What a device needs beside its libraries' workspace: its buffers, and its compiled programs. */
int64_t memory_device_bytes(const Job *job, bool training);
/* Whether a GPU has ample room to train the job, judging by its size and not by what is free. */
bool memory_device_has_room(const Job *job);

/* The most that the job holds of this host's memory, in all its processes, with the data. */
int64_t memory_host_bytes(const Job *job);
/* The same without the kernels' scratch, which takes compiling them. */
int64_t memory_planned_bytes(const Job *job);
/* Whether the job leaves some of the host's memory free, for what no plan foresees. */
bool memory_host_has_room(const Job *job);
/* Refuses a job that needs more than there is, with the remedies. */
bool memory_check_host(const Job *job, Error *err);
/* Appends only the remedies, for a job that has run out of host memory. */
void memory_advise_host(const Job *job, Error *err);

struct Rank;

/* Appends the remedies after a rank has run out of memory, which it then can only close. `started`
 * is whether rank_open succeeded. For one rank alone. */
void memory_explain(struct Rank *rank, bool started, Error *err);

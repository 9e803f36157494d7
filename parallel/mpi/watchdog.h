/* Failure under MPI, where there is no supervisor. A thread in each rank trades short messages with
 * rank 0's, whatever the rank is busy with. Rank 0 decides which failure came first. */
#pragma once

#include "parallel/mpi/host.h"
#include "parallel/mpi/module.h"
#include "parallel/process_group.h"

/* There is one watchdog, and it lasts as long as the process, as must `members`. */
bool watchdog_start(const MpiModule *module, const ProcessGroup *group, const Member *members,
                    Error *err);
void watchdog_set_timeout(double seconds);

/* The ProcessGroupKind functions of the same names. */
bool watchdog_healthy(ProcessGroup *group, Error *err);
void watchdog_note(ProcessGroup *group, Activity activity);
void watchdog_report(ProcessGroup *group, Error *err);

/* Says that this rank's work is done, and waits until all ranks' is or one has failed. */
bool watchdog_await_all(Error *err);

/* After a failure, waits for this rank's turn to print it, and gives the first failure. Lower
 * places come sooner, and the rank that prints ends the others, so this returns on one rank alone.
 */
void watchdog_await_turn(int place, Error *failure);

/* Failure under MPI, where there is no supervisor. A thread in each rank trades short messages with
 * rank 0's, whatever the rank is busy with. Rank 0 decides which failure came first. */
#pragma once

#include "parallel/mpi/host.h"
#include "parallel/mpi/module.h"
#include "parallel/team.h"

/* There is one watch, and it lasts as long as the process, as must `members`. */
bool watch_start(const MpiModule *module, const Team *team, const Member *members, Error *err);
void watch_set_timeout(double seconds);

/* As team.h has them. */
bool watch_healthy(Team *team, Error *err);
void watch_note(Team *team, Activity activity);
void watch_report(Team *team, Error *err);

/* Says that this rank's work is done, and waits until all ranks' is or one has failed. */
bool watch_await_all(Error *err);

/* After a failure, waits until it falls to this rank to print it, and gives the first. Lower places
 * come sooner, and the rank that prints ends the others, so this returns on one rank alone. */
void watch_await_turn(int place, Error *failure);

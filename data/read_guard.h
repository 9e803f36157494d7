/* Reading from memory-mapped files that someone else may write to. What a guarded piece of work
 * made is of use only if the files that it read are unchanged afterwards. */
#pragma once

#include "data/data_files.h"

typedef bool GuardedWork(void *subject, Error *err);

/* Does the work, and then checks the files that it noted. If it touches a page that a file no
 * longer has, it is abandoned there, so it must hold no lock while it reads. The thread must not
 * block SIGBUS. */
bool read_guard_run(const DataFiles *files, GuardedWork *work, void *subject, Error *err);

/* Comes before each read of the file's mapping. Does nothing outside guarded work. */
void read_guard_note(const DataFile *file);

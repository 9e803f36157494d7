/* One self-contained HTML page about run, sweep and `scale` folders. */
#pragma once

#include "cli/run/folder.h"

#define FILE_REPORT "report.html"
#define FILE_SCALE "scale.json"

/* Replaces `path` atomically. Needs neither the data nor a device. */
bool report_write(const char *path, const char *const *folders, int count, Error *err);

/* For a run that has ended. Its page is its last file, so if that is absent the run may have been
 * killed while it wrote its events, and both are written. */
bool report_complete_run(const char *folder, Error *err);

/* Results matter more than their report, so failing to write one is only a warning. */
void report_warn(const Folder *folder, Error *err);

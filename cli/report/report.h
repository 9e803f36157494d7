/* One self-contained HTML page about run, sweep and `scale` folders. */
#pragma once

#include "base/error.h"

#define FILE_REPORT "report.html"
#define FILE_SCALE "scale.json"

/* Replaces `path` atomically. Needs neither the data nor a device. */
bool report_write(const char *path, const char *const *folders, int count, Error *err);

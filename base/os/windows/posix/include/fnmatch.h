#pragma once

enum { FNM_NOMATCH = 1 };
enum { FNM_PERIOD = 1 << 2, FNM_CASEFOLD = 1 << 4, FNM_EXTMATCH = 1 << 5 };

int fnmatch(const char *pattern, const char *text, int flags);

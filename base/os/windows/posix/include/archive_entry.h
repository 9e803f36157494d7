/* libarchive's includes windows.h, which has a TokenType of its own. */
#pragma once

#define WIN32_LEAN_AND_MEAN
#define NOGDI
#define TokenType WindowsTokenType
#include_next <archive_entry.h>
#undef TokenType

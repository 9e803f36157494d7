/* One field of each record of JSON Lines. It is read by json-c, whose header cannot be included
 * together with Jansson's. */
#pragma once

#include "base/os/files.h"

typedef struct Records Records;

/* `field` outlives the reader. NULL if there is no memory. */
Records *records_new(const char *field);
/* May be called with NULL. */
void records_free(Records *records);

/* Lends the field's text until the next call. It is empty where the field is missing, null or NaN.
 * The line is overwritten. */
bool records_read(Bytes *text, Records *records, char *line, size_t size, Error *err);

/* Refuses a file that had records, but none with the field. */
bool records_end_file(Records *records, Error *err);

/* Rewrites escaped surrogate pairs as UTF-8, and returns the new size. json-c 0.16 would turn some
 * into U+FFFD: those whose low 16 bits look like a surrogate, such as the ideograph U+2D800. */
size_t records_unescape_pairs(char *line, size_t size);

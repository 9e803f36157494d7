/* What a cell's text means, wherever it is a label, a group or a feature. */
#pragma once

#include "data/table/table.h"

/* Whether it is empty or spelled as a missing value: NA, #N/A, null, ? and the like. */
bool cell_is_missing(Cell cell);

/* Reads 0 and 1, also as 1.0, true or yes. */
bool cell_flag(bool *flag, Cell cell);

/* The text in Unicode's NFC, so that an accent has one spelling. It is put into `buffer` if it may
 * differ, and stays as it is if it does not fit. */
Bytes text_composed(char *buffer, size_t room, Bytes text);

/* Telling from their values that bare token ids are not of the type that they are taken for. */
#pragma once

#include "base/os/files.h"

/* Why the file is evidently not uint16, and the remedy; NULL if it may be. */
const char *token_type_objection(Bytes file);

bool token_type_is_evidently_64_bits(Bytes file);

/* Opening a Text's files: its tokenizer, and the corpus of each split. */
#pragma once

#include "data/text/text.h"

bool sources_open(Text *text, Notes *notes, const DataRequest *request, Error *err);

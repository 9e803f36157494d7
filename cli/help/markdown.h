/* The page of recipe keys. */
#pragma once

#include "base/config/settings.h"

/* Prints every key once, in nested lists under second-level headings. */
void markdown_print(const Section *recipe);

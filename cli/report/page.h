/* Writing HTML. Whatever a user may have named goes through `escaped`. */
#pragma once

#include "cli/show/output.h"

#include <stdio.h>

typedef struct Page {
    FILE *out;
    Arena arena;
    int switches; /* so far, for naming the next */
} Page;

void page_print(Page *page, const char *format, ...) PRINTF_LIKE(2);

/* Fit for an element or a quoted attribute. NULL is a dash. Control characters and bytes that are
 * not UTF-8 become question marks. */
const char *escaped(Page *page, const char *text);

/* These take HTML. A heading and a note may be NULL. */
void page_header(Page *page, const char *kind, const char *title, const char *lead);
void page_tile(Page *page, const char *label, const char *value, const char *note);
void page_section(Page *page, const char *heading, const char *note);
void page_section_end(Page *page);

/* Of a run or a trial, as HTML. */
const char *status_badge(Page *page, const char *status);

typedef enum Notation {
    NOTATION_NUMBER,  /* 0.2345 */
    NOTATION_PERCENT, /* 92.21% */
    NOTATION_COUNT,   /* 12,800 */
    NOTATION_CLOCK,   /* 1:05:09, 4.2 s */
} Notation;

/* A dash for what is not finite. */
ShortText value_text(double value, Notation notation);

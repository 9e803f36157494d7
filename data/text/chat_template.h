/* Chat templates, which are programs in Jinja. None is run: one is recognised, or written. */
#pragma once

#include "data/text/chat_format.h"

typedef enum TemplateMatch {
    TEMPLATE_UNKNOWN,
    TEMPLATE_EXACT,
    TEMPLATE_DATED, /* it writes the day's date, where the format has a fixed one */
} TemplateMatch;

/* Sets the type of `format`, and the members in which the template departs from that type. */
TemplateMatch chat_template_recognize(ChatFormat *format, Arena *arena, const char *template);

/* Of a resolved format, which chat_template_recognize then gives back. */
const char *chat_template_write(Arena *arena, const ChatFormat *format);

#include "cli/report/page.h"

#include "data/text/utf8.h"

#include <math.h>
#include <stdarg.h>
#include <string.h>

#define DASH "–"

void page_print(Page *page, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vfprintf(page->out, format, arguments);
    va_end(arguments);
}

const char *escaped(Page *page, const char *text)
{
    if (!text)
        return DASH;
    char *result = arena_allocate(&page->arena, strlen("&#00;") * strlen(text) + 1);
    char *end = result;
    for (const char *at = utf8_mend(arena_format(&page->arena, "%s", text)); *at; at++) {
        bool is_control = (unsigned char)*at < ' ' && *at != '\n';
        if (strchr("<>&\"'", *at))
            end += sprintf(end, "&#%d;", *at);
        else
            *end++ = (char)(is_control ? '?' : *at);
    }
    return result;
}

void page_header(Page *page, const char *kind, const char *title, const char *lead)
{
    page_print(page, "<header><p class=kind>Lockstep · %s</p><h1>%s</h1><p class=lead>%s</p>", kind,
               title, lead);
    page_print(page, "</header>\n");
}

void page_tile(Page *page, const char *label, const char *value, const char *note)
{
    page_print(page, "<div><dt>%s</dt><dd>%s</dd><dd class=note>%s</dd></div>\n", label, value,
               note ? note : "");
}

void page_section(Page *page, const char *heading, const char *note)
{
    page_print(page, "<section><h2>%s</h2>", heading);
    if (note)
        page_print(page, "<p class=note>%s</p>\n", note);
}

void page_section_end(Page *page)
{
    page_print(page, "</section>\n");
}

const char *status_badge(Page *page, const char *status)
{
    const char *tone = strcmp(status, "finished") == 0                                    ? "good"
                       : strcmp(status, "diverged") == 0 || strcmp(status, "failed") == 0 ? "bad"
                                                                                          : "open";
    return arena_format(&page->arena, "<span class='badge %s'>%s</span>", tone,
                        escaped(page, status));
}

ShortText value_text(double value, Notation notation)
{
    if (!isfinite(value))
        return short_text(DASH);
    bool is_countable = value >= 0 && value < 1e15;
    if (notation == NOTATION_COUNT && is_countable && (value >= 100 || value == floor(value)))
        return count_text(llround(value));
    if (notation == NOTATION_CLOCK && is_countable && value >= 60)
        return clock_text(value);
    if (notation == NOTATION_CLOCK || notation == NOTATION_COUNT)
        return short_text("%.3g%s", value, notation == NOTATION_CLOCK ? " s" : "");
    if (notation == NOTATION_PERCENT)
        return short_text("%.2f%%", 100 * value);
    return short_text(fabs(value) >= 0.01 && fabs(value) < 100 ? "%.4f" : "%.4g", value);
}

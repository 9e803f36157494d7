#include "base/facts.h"

#include "base/os/extensions.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static void add(Facts *facts, const char *name, const char *text, bool is_lack)
{
    if (facts->count == MAX_FACTS)
        return;
    Fact *fact = &facts->items[facts->count++];
    snprintf(fact->name, sizeof fact->name, "%s", name);
    snprintf(fact->text, sizeof fact->text, "%s", text);
    fact->is_lack = is_lack;
}

void facts_add(Facts *facts, const char *name, const char *format, ...)
{
    char text[sizeof facts->items->text];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    add(facts, name, text, false);
}

void facts_add_lack(Facts *facts, const char *name, const char *message)
{
    add(facts, name, message, true);
}

/* Links are followed, for a driver's release shows only in the name of its file. */
void facts_add_library(Facts *facts, const char *name, const char *version, const void *symbol)
{
    const char *file = library_file_of(symbol);
    char path[PATH_MAX];
    bool found = file && realpath(file, path);
    facts_add(facts, name, "%s, in %s", version, found ? path : "a file that is gone");
}

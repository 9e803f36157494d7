/* What a part of the program says of itself and of this machine, for `lockstep doctor`. */
#pragma once

#include "base/error.h"

enum { MAX_FACTS = 256 };

typedef struct Fact {
    char name[32];
    char text[1024];
    bool is_lack; /* the thing is missing or cannot be used, and the text has the remedy */
} Fact;

/* A zeroed one is empty. It holds no pointer, so that another process can fill it. */
typedef struct Facts {
    Fact items[MAX_FACTS];
    int count;
} Facts;

void facts_add(Facts *facts, const char *name, const char *format, ...) PRINTF_LIKE(3);
void facts_add_lack(Facts *facts, const char *name, const char *message);

/* A loaded library's version, and the file that holds `symbol`, which is any one of its own. */
void facts_add_library(Facts *facts, const char *name, const char *version, const void *symbol);

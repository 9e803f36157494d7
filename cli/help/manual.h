/* The manual page, from the commands' and the settings' tables. */
#pragma once

/* As roff, to standard output. */
void manual_print(void);

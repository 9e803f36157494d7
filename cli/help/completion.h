/* Completion for shells, from the commands' and the settings' tables. */
#pragma once

/* Prints what the last word of a command line may become, one on each line. Where that is a path it
 * prints nothing. A word that ends in . or = has more to come. */
void suggest_words(const char *line);

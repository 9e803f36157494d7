/* The texts that `predict` is given on its command line: each word is a text, or a file with one on
 * each line. */
#pragma once

#include "data/sources/source.h"

/* A mistyped name should not be taken for a text, nor a text for a folder that happens to exist. */
bool word_names_file(const char *word);

/* Running the feed, once, makes them samples of so many `texts` each. A pipe can be read no more
 * often. `words` outlive the samples. */
TextFeed given_texts_open(Samples *samples, Texts words, int texts);

/* A tokenizer that is learned from a table's texts. */
#pragma once

#include "data/dataset.h"

/* Hands `sink` the texts of the training set's stored samples for which `is_kept` is set. */
typedef bool KeptTexts(const Dataset *dataset, const bool *is_kept, TextSink sink, Error *err);

/* Gives the path of its file in the cache. It learns from the samples that are not held out. */
bool table_train_tokenizer(const char **path, Dataset *dataset, const DataRequest *request,
                           KeptTexts *texts, Error *err);

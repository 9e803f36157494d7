/* Whether the head of model.weights serves a recipe's classes. */
#pragma once

#include "base/notes.h"
#include "base/warnings.h"
#include "model/io/pretrained.h"
#include "model/io/state_dict.h"

typedef struct Transfer {
    Arena arena;
    const Model *model;
    const ModelSettings *settings;
    Safetensors stored;
    Pretrained pretrained; /* zeroed for a language model */
    Naming naming;
    Notes *notes;
    Warnings *warnings;
} Transfer;

/* Decides, and says so. `*is_settled` tells that the head is not to be read as it is stored: it is
 * new, or the snapshot has been given the rows of the data's classes. */
bool transfer_head(bool *is_settled, Snapshot *snapshot, Transfer *transfer, Error *err);

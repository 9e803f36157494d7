/* Transfer learning: pretrained weights, fitted to a recipe's classes and channels. */
#pragma once

#include "base/notes.h"
#include "base/warnings.h"
#include "model/io/snapshot.h"

/* Loads model.weights. A head that they lack, or have for other classes, stays as the snapshot has
 * it; one that has the data's classes in another order is reordered; and a first conv weight for
 * RGB is made one for grey. Any other weight that is left unused is an error, unless the recipe
 * asks for that. So is a new head, if the model is not to be trained and so `needs_head`. */
bool transfer_load(Snapshot *snapshot, const Model *model, const ModelSettings *settings,
                   bool needs_head, Notes *notes, Warnings *warnings, Error *err);

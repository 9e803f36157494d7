/* Files of a model's weights alone. */
#pragma once

#include "base/warnings.h"
#include "model/snapshot.h"

/* Takes PyTorch's, timm's or transformers' names, also as DistributedDataParallel and torch.compile
 * prefix them. A starting point is fitted to the task: a head that is absent or has other classes
 * leaves the snapshot's as it is, and a first filter for RGB is made one for grey. */
bool weights_load(Snapshot *snapshot, const Model *model, const char *path, bool is_starting_point,
                  Warnings *warnings, Error *err);

/* Saves the model's signature too. The fingerprint is the file's XXH3-64. */
bool weights_save(uint64_t *fingerprint, const char *path, const Model *model,
                  const Snapshot *snapshot, bool for_timm, Error *err);

/* How many updates the BatchNorms of a file that weights_save wrote have counted. */
bool weights_read_updates(int64_t *updates, const Model *model, const char *path, Error *err);

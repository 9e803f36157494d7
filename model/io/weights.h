/* Files of a model's weights alone. */
#pragma once

#include "model/io/state_dict.h"

/* Loads a file that holds exactly this model's weights. */
bool weights_load(Snapshot *snapshot, const Model *model, const char *path, Error *err);

/* The steps of weights_load, for a caller that fits the weights to another task between them. The
 * first finds whether the file has PyTorch's names or those of the key map. The second reads the
 * model's tensors and takes them off the file's list, and with them all that are no weights. */
bool weights_match_names(Naming *naming, Safetensors *stored, const Model *model, Error *err);
bool weights_take(Snapshot *snapshot, const Model *model, Naming naming, Safetensors *stored,
                  Error *err);
bool weights_check_all_taken(const Safetensors *stored, Error *err);

/* Takes the tensors that the glob matches off the file's list, and counts them. */
int weights_discard(Safetensors *stored, const char *glob);

/* Saves the model's WeightsMeta too. The fingerprint is the file's XXH3-64. */
bool weights_save(uint64_t *fingerprint, const char *path, const Model *model,
                  const Snapshot *snapshot, bool for_timm, Error *err);

/* How many updates the BatchNorms of a file that weights_save wrote have counted. */
bool weights_read_updates(int64_t *updates, const Model *model, const char *path, Error *err);

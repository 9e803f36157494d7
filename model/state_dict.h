/* A snapshot as safetensors, in PyTorch's names and layouts. An optimizer's slot, where the
 * snapshot holds one, is stored for each parameter as "optimizer.SLOT.NAME". */
#pragma once

#include "base/warnings.h"
#include "model/safetensors.h"
#include "model/snapshot.h"

/* Fills the snapshot's weights, and the slots that `slot_names` names (it may be NULL). A missing
 * tensor is an error; those left over are listed in `warnings`, if given. */
bool state_dict_read(Snapshot *snapshot, const Model *model, const char *const *slot_names,
                     const Safetensors *stored, Warnings *warnings, Error *err);

/* `last`, if given, is one more tensor of bytes to end the file with, for the caller to fill. */
bool state_dict_lay_out(FileImage *image, const Model *model, const Snapshot *snapshot,
                        const char *const *slot_names, json_t *metadata, const TensorEntry *last,
                        Error *err);

/* The weights alone, from and to a file. The fingerprint is the file's XXH3-64. */
bool weights_load(Snapshot *snapshot, const Model *model, const char *path, Warnings *warnings,
                  Error *err);
bool weights_save(uint64_t *fingerprint, const char *path, const Model *model,
                  const Snapshot *snapshot, Error *err);

/* A snapshot as safetensors, in PyTorch's names and layouts. An optimizer's slot, where the
 * snapshot holds one, is stored for each parameter as "optimizer.SLOT.NAME". */
#pragma once

#include "base/warnings.h"
#include "model/safetensors.h"
#include "model/snapshot.h"

/* Which tensors a file has, and under what names. */
typedef struct Naming {
    const char *prefix;            /* of every name; may be NULL */
    bool aliased;                  /* Weight.alias in place of Weight.name */
    const char *const *slot_names; /* MAX_SLOTS of them; may be NULL */
    const bool *left_out;          /* for each of the model's weights; may be NULL */
} Naming;

const char *naming_apply(Arena *arena, Naming naming, const Weight *weight);

/* A missing tensor is an error; those left over are listed in `warnings`, if given. */
bool state_dict_read(Snapshot *snapshot, const Model *model, Naming naming,
                     const Safetensors *stored, Warnings *warnings, Error *err);

/* Writes the tensors from where they lie. `hash` gets the XXH3-64 of the file. With `checksum`,
 * that hash then ends the file, as a tensor of bytes by this name. */
bool state_dict_save(uint64_t *hash, const char *path, const Model *model, const Snapshot *snapshot,
                     Naming naming, json_t *metadata, const char *checksum, Error *err);

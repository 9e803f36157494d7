/* A snapshot as safetensors, in PyTorch's names and layouts. An optimizer state, where the
 * snapshot holds one, is stored for each parameter as "optimizer.STATE.NAME". */
#pragma once

#include "model/io/safetensors.h"
#include "model/io/snapshot.h"

/* Which tensors a file has, and under what names. */
typedef struct Naming {
    bool mapped;                    /* Weight.mapped_name in place of Weight.name */
    const char *const *state_names; /* MAX_OPTIMIZER_STATES of them; may be NULL */
    const bool *left_out;           /* for each of the model's weights; may be NULL */
    const char *prefix; /* of every weight's name in a file that is written; may be NULL */
    /* Under LoRA a file has either only the weights that train, or else all but the adapters. */
    bool is_base;
} Naming;

const char *naming_apply(Naming naming, const Weight *weight);

/* Conv weights are [K, R, S, C] in memory and [K, C, R, S] in files. The first gives the file's
 * shape, which the second takes. */
Shape state_dict_shape(Shape shape);
void state_dict_convert(float *to, const float *from, Shape shape, bool to_file);

/* Takes from a name what wrappers have put there: DataParallel's "module.", torch.compile's
 * "_orig_mod.", a Lightning module's "model." and the like. */
const char *state_dict_plain_name(Arena *arena, const char *name);

/* Opens a weights file, with each name made plain. */
bool state_dict_open(Safetensors *stored, const char *path, Error *err);

/* A missing tensor is an error. */
bool state_dict_read(Snapshot *snapshot, const Model *model, Naming naming,
                     const Safetensors *stored, Error *err);

/* Writes the tensors from where they lie. `hash` gets the XXH3-64 of the file. With `checksum`,
 * that hash then ends the file, as a tensor of bytes by this name. */
bool state_dict_save(uint64_t *hash, const char *path, const Model *model, const Snapshot *snapshot,
                     Naming naming, json_t *metadata, const char *checksum, Error *err);

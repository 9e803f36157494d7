/* All that a run needs to resume, in one safetensors file, the same on any device count. Its last
 * tensor, "checksum", is the XXH3-64 of all the bytes before it. */
#pragma once

#include "model/io/safetensors.h"
#include "model/optim/optimizer.h"

/* Format 1 has the same layout. Its runs split and read some data differently, so the fingerprint
 * of their data may differ from today's although the files are the same. */
enum { CHECKPOINT_FORMAT = 2 };

/* `notes` is an object of the caller's, kept in the file's metadata. */
bool checkpoint_save(const char *path, const Optimizer *optimizer, const Snapshot *snapshot,
                     const json_t *notes, Error *err);

typedef struct Checkpoint {
    Safetensors stored;
    int64_t format;
    json_t *notes;
    bool is_damaged; /* after checkpoint_open has failed: it was read whole, and is wrong */
} Checkpoint;

/* Fails if the file is damaged or cannot be read. Every format keeps the checksum, so that a later
 * one is told from damage by `format`. */
bool checkpoint_open(Checkpoint *checkpoint, const char *path, Error *err);
bool checkpoint_read(Snapshot *snapshot, const Checkpoint *checkpoint, const Optimizer *optimizer,
                     Error *err);
void checkpoint_close(Checkpoint *checkpoint);

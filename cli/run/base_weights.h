/* A LoRA run's files hold only what it trained, and name their base by its fingerprint. Whatever
 * uses them reads that base again from model.weights. */
#pragma once

#include "model/io/snapshot.h"
#include "train/job/job.h"

/* Sets the model's WeightsMeta.base, unless it has one. */
bool base_weights_identify(Job *job, Error *err);

/* Refuses a base that has gone, or is not the one that `saved` weights were trained on. Otherwise
 * it fills the snapshot's frozen weights, if it has room for them. Does nothing without LoRA. */
bool base_weights_load(Snapshot *snapshot, Job *job, const WeightsMeta *saved, Error *err);

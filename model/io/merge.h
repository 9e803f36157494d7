/* Makes a model with LoRA an ordinary one, for export. */
#pragma once

#include "model/io/snapshot.h"

/* Adds each adapter's update to its frozen weight, and takes the adapters off the model's list. The
 * model is `forward_only`, so its graph never had them, and its frozen weights are fp32. */
void merge_adapters(Model *model, Snapshot *snapshot);

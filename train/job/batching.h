/* The recipe's `batch` section: how a step is cut into micro-batches. */
#pragma once

#include "base/config/settings.h"
#include "base/warnings.h"
#include "model/model.h"

/* Keeps 47 bits or more of each integer sum for the gradient itself. */
enum { MAX_MICRO_BATCHES = 1 << 15 };

/* Fewer samples than this are slow to compute, and give BatchNorm noisy statistics. */
enum { TINY_MICRO = 8 };

typedef struct BatchSettings {
    Origin origin;
    int64_t global;
    int64_t per_device;
    int64_t micro;
    int64_t norm_group;
} BatchSettings;

extern const Section batch_section;

/* Pins `global`, `micro` and `norm_group`, and clears `per_device`, so that the settings mean the
 * same on any number of devices. `devices` is the count that the user stated, or SETTING_AUTO. */
bool batch_resolve(BatchSettings *batch, int64_t devices, Warnings *warnings, Error *err);

/* The micro-batch that batch_resolve gives a recipe that states none. */
int64_t batch_usual_micro(const BatchSettings *batch);

/* The default for this model, which may be larger. It follows from shapes alone, never from the
 * machine or the back end, since it decides the bits. */
int64_t batch_default_micro(const BatchSettings *batch, const Model *model);

/* A norm group that the recipe does not state follows. */
void batch_set_micro(BatchSettings *batch, int64_t micro);

int64_t batch_micro_batches(const BatchSettings *batch);

/* The largest micro-batch up to the present one whose micro-batches divide among the devices, or 0.
 */
int64_t batch_balanced_micro(const BatchSettings *batch, int64_t devices);

int64_t largest_divisor(int64_t number, int64_t at_most);

/* A setting from which amounts are drawn uniformly. */
#pragma once

#include "base/config/settings.h"

typedef struct Interval {
    double lowest;
    double highest;
} Interval;

/* As in torchvision, the setting is [lowest, highest], or one distance either way from `centre`. */
bool interval_check(const Origin *origin, const char *key, Numbers numbers, Error *err);
Interval interval_about(double centre, Numbers numbers);

double interval_draw(Interval interval, uint32_t word);

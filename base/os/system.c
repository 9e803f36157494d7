#include "base/os/system.h"

#include <math.h>

int core_set_count(const CoreSet *cores)
{
    int count = 0;
    for (int i = 0; i < COUNT_OF(cores->words); i++)
        count += __builtin_popcountll(cores->words[i]);
    return count;
}

double stall_seconds(StallClock *clock, uint64_t count)
{
    const double longest_gap_seconds = 0.5; /* observers poll far more often than this */
    double now = system_seconds();
    bool still = clock->checked > 0 && count == clock->count;
    clock->seconds = still ? clock->seconds + fmin(now - clock->checked, longest_gap_seconds) : 0;
    clock->count = count;
    clock->checked = now;
    return clock->seconds;
}

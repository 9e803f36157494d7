#include "data/augment/interval.h"

#include "base/random.h"

bool interval_check(const Origin *origin, const char *key, Numbers numbers, Error *err)
{
    bool is_distance = numbers.count == 1 && numbers.values[0] >= 0;
    return is_distance || (numbers.count == 2 && numbers.values[0] <= numbers.values[1]) ||
           settings_refuse(err, origin, key,
                           "expected one number of at least 0, or two as [lowest, highest]");
}

Interval interval_about(double centre, Numbers numbers)
{
    if (numbers.count == 2)
        return (Interval){numbers.values[0], numbers.values[1]};
    return (Interval){centre - numbers.values[0], centre + numbers.values[0]};
}

double interval_draw(Interval interval, uint32_t word)
{
    return interval.lowest + (interval.highest - interval.lowest) * random_unit(word);
}

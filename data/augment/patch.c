#include "data/augment/patch.h"

#include "base/portable_math.h"
#include "data/augment/interval.h"

#include <math.h>

static bool check_interval(const Origin *origin, const char *key, Numbers numbers, Error *err)
{
    return (numbers.count == 2 && numbers.values[0] <= numbers.values[1]) ||
           settings_refuse(err, origin, key, "expected two numbers, as [lowest, highest]");
}

bool patch_check(const Origin *origin, Numbers scale, Numbers ratio, Error *err)
{
    return check_interval(origin, "scale", scale, err) &&
           check_interval(origin, "ratio", ratio, err);
}

bool patch_attempt(Patch *patch, ImageSize image, Numbers scale, Numbers ratio, Rng *rng)
{
    RandomWords drawn = rng_next(rng);
    Interval parts = {scale.values[0], scale.values[1]};
    Interval log_ratios = {portable_log(ratio.values[0]), portable_log(ratio.values[1])};
    double area = (double)(image.height * image.width) * interval_draw(parts, drawn.word[0]);
    double aspect = portable_exp(interval_draw(log_ratios, drawn.word[1]));
    int64_t height = llrint(sqrt(area / aspect));
    int64_t width = llrint(sqrt(area * aspect));
    if (height < 1 || height > image.height || width < 1 || width > image.width)
        return false;
    *patch = (Patch){{random_below(drawn.word[2], image.height - height + 1), height},
                     {random_below(drawn.word[3], image.width - width + 1), width}};
    return true;
}

#include "data/augment/patch.h"

#include "base/portable_math.h"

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

static double between(double lowest, double highest, uint32_t word)
{
    return lowest + (highest - lowest) * random_unit(word);
}

bool patch_attempt(Patch *patch, ImageSize image, Numbers scale, Numbers ratio, Rng *rng)
{
    RandomWords drawn = rng_next(rng);
    double area = (double)(image.height * image.width) *
                  between(scale.values[0], scale.values[1], drawn.word[0]);
    double aspect = portable_exp(
        between(portable_log(ratio.values[0]), portable_log(ratio.values[1]), drawn.word[1]));
    int64_t height = llrint(sqrt(area / aspect));
    int64_t width = llrint(sqrt(area * aspect));
    if (height < 1 || height > image.height || width < 1 || width > image.width)
        return false;
    *patch = (Patch){{random_below(drawn.word[2], image.height - height + 1), height},
                     {random_below(drawn.word[3], image.width - width + 1), width}};
    return true;
}

#include "data/augment/rng.h"

#include "base/portable_math.h"

#include <math.h>

RandomWords rng_next(Rng *rng)
{
    return random_words(rng->seed, random_stream(PURPOSE_AUGMENT, rng->entry), rng->step,
                        rng->place, rng->counter++);
}

/* Marsaglia and Tsang's method gives Gamma(alpha + 1), and a factor of u^(1 / alpha) makes that
 * Gamma(alpha). The factor underflows for a small alpha, hence the logarithm. */
static double log_gamma_draw(Rng *rng, double alpha)
{
    double d = alpha + 2.0 / 3;
    for (;;) {
        RandomWords drawn = rng_next(rng);
        double radius = sqrt(-2 * portable_log(random_unit(drawn.word[0])));
        double normal = radius * portable_cos(2 * M_PI * random_unit(drawn.word[1]));
        double root = 1 + normal / sqrt(9 * d);
        double v = root * root * root;
        if (v <= 0)
            continue;
        double log_acceptance = normal * normal / 2 + d * (1 - v + portable_log(v));
        if (portable_log(random_unit(drawn.word[2])) < log_acceptance)
            return portable_log(d * v) + portable_log(random_unit(drawn.word[3])) / alpha;
    }
}

double rng_beta(Rng *rng, double alpha)
{
    double own = log_gamma_draw(rng, alpha);
    double other = log_gamma_draw(rng, alpha);
    return 1 / (1 + portable_exp(other - own));
}

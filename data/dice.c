#include "data/dice.h"

#include <math.h>

RandomWords dice_roll(Dice *dice)
{
    return random_words(dice->seed, random_stream(PURPOSE_AUGMENT, dice->entry), dice->step,
                        dice->place, dice->rolls++);
}

/* Marsaglia and Tsang's method gives Gamma(alpha + 1), and a factor of u^(1 / alpha) makes that
 * Gamma(alpha). The factor underflows for a small alpha, hence the logarithm. */
static double log_gamma_draw(Dice *dice, double alpha)
{
    double d = alpha + 2.0 / 3;
    for (;;) {
        RandomWords drawn = dice_roll(dice);
        double normal =
            sqrt(-2 * log(random_unit(drawn.word[0]))) * cos(2 * M_PI * random_unit(drawn.word[1]));
        double root = 1 + normal / sqrt(9 * d);
        double v = root * root * root;
        if (v > 0 && log(random_unit(drawn.word[2])) < normal * normal / 2 + d * (1 - v + log(v)))
            return log(d * v) + log(random_unit(drawn.word[3])) / alpha;
    }
}

double dice_beta(Dice *dice, double alpha)
{
    double own = log_gamma_draw(dice, alpha);
    double other = log_gamma_draw(dice, alpha);
    return 1 / (1 + exp(other - own));
}

/* The metrics of regression, as scikit-learn and SciPy define them: each output's, averaged. */
#include "train/metrics/metrics.h"

#include <math.h>

static double mean_over_outputs(const Totals *totals, double (*of_output)(OutputErrors errors))
{
    if (!totals->errors)
        return NAN;
    double sum = 0;
    for (int64_t c = 0; c < totals->outputs; c++)
        sum += of_output(totals->errors[c]);
    return sum / (double)totals->outputs;
}

static double output_mae(OutputErrors errors)
{
    return errors.absolute;
}

static double mae(const Totals *totals)
{
    return mean_over_outputs(totals, output_mae);
}

const Metric mae_metric = {
    .name = "mae",
    .words = "MAE",
    .compute = mae,
    .needs_predictions = true,
    .prominence = SHOWN_IN_REPORTS,
    .phrase = ", MAE %.4g",
};

static double output_rmse(OutputErrors errors)
{
    return sqrt(errors.squared);
}

static double rmse(const Totals *totals)
{
    return mean_over_outputs(totals, output_rmse);
}

const Metric rmse_metric = {
    .name = "rmse",
    .words = "RMSE",
    .compute = rmse,
    .needs_predictions = true,
    .phrase = ", RMSE %.4g",
};

/* A constant target gives 1 if it is predicted exactly, and else 0. */
static double output_r2(OutputErrors errors)
{
    if (errors.target_variance == 0)
        return errors.squared == 0;
    return 1 - errors.squared / errors.target_variance;
}

static double r2(const Totals *totals)
{
    return totals->targets < 2 ? NAN : mean_over_outputs(totals, output_r2);
}

const Metric r2_metric = {
    .name = "r2",
    .words = "R2",
    .compute = r2,
    .needs_predictions = true,
    .higher_is_better = true,
    .prominence = SHOWN_IN_REPORTS,
    .phrase = ", R2 %.4f",
    .extreme_phrase = ", R2 %.4g",
};

static double output_pearson(OutputErrors errors)
{
    double scale = sqrt(errors.target_variance) * sqrt(errors.output_variance);
    return scale > 0 ? fmax(-1, fmin(errors.covariance / scale, 1)) : NAN;
}

static double pearson(const Totals *totals)
{
    return mean_over_outputs(totals, output_pearson);
}

const Metric pearson_metric = {
    .name = "pearson",
    .words = "Pearson correlation",
    .compute = pearson,
    .needs_predictions = true,
    .higher_is_better = true,
    .phrase = ", Pearson correlation %.4f",
};

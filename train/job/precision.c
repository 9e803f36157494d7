#include "train/job/precision.h"

/* A plan for GPUs that are not here takes them to be recent ones. */
static Support support_for(const Placement *placement, Precision precision)
{
    if (precision == PRECISION_FP32 || !placement->present)
        return SUPPORT_NATIVE;
    if (precision == PRECISION_FP16)
        return placement->fp16;
    return precision == PRECISION_BF16 ? placement->bf16 : placement->tf32;
}

static bool is_native(const Placement *placement, Precision precision)
{
    return support_for(placement, precision) == SUPPORT_NATIVE;
}

static Precision choose(const Job *job)
{
    Choice wanted = job->recipe.train.precision;
    if (wanted != PRECISION_AUTO && wanted != PRECISION_MIXED)
        return wanted;
    /* A requeued job may land on other devices, and must still be the same run. */
    if (job->saved_recipe && job->saved_recipe->train.precision < PRECISION_AUTO)
        return job->saved_recipe->train.precision;
    const Placement *placement = &job->placement;
    if (wanted == PRECISION_AUTO)
        return is_native(placement, PRECISION_TF32) ? PRECISION_TF32 : PRECISION_FP32;
    if (is_native(placement, PRECISION_BF16))
        return PRECISION_BF16;
    return is_native(placement, PRECISION_FP16) ? PRECISION_FP16 : PRECISION_FP32;
}

bool precision_resolve(Job *job, Error *err)
{
    TrainSettings *train = &job->recipe.train;
    train->precision = choose(job);
    const char *name = precision_names[train->precision];
    Support support = support_for(&job->placement, train->precision);
    if (support == SUPPORT_NATIVE)
        return true;
    if (support == SUPPORT_EMULATED && train->precision == PRECISION_FP16) {
        warnings_add(
            &job->warnings,
            "CPUs emulate fp16: tensors are rounded as on a GPU, but it is slower than fp32");
        return true;
    }
    if (support == SUPPORT_EMULATED) {
        warnings_add(&job->warnings,
                     "this processor has no %s arithmetic, so it is emulated: tensors are rounded "
                     "as usual, but products are no faster than in fp32",
                     name);
        return true;
    }
    /* Weights are fp32 whatever they were trained in, so any machine can use them. */
    if (job->predicting) {
        train->precision = PRECISION_FP32;
        return true;
    }
    /* tf32 only permits rounding, so a GPU's run can be evaluated and continued in fp32 anywhere.
     */
    if (train->precision == PRECISION_TF32 && job->saved_recipe &&
        job->saved_recipe->train.precision == PRECISION_TF32)
        return true;
    error_set(err, ERROR_INPUT, "%s needs %s; use fp32, or %s to take it wherever there is one",
              name, job->placement.backend->fast_precision_needs,
              train->precision == PRECISION_BF16 ? "mixed" : "auto");
    settings_locate(err, &train->origin, "precision");
    return placement_warn_if_planning(job->planning, &job->warnings, err);
}

bool precision_check_forward(const Job *job, bool is_finite, Error *err)
{
    return is_finite || job->recipe.train.precision != PRECISION_FP16 ||
           fail(err, FP16_OVERFLOW "; add train.precision=fp32");
}

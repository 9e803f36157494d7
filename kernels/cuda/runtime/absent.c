/* The back end of a build without CUDA. Its survey never offers a device to open. */
#include "kernels/cuda/runtime/probe.h"

#include <stdio.h>

#define ABSENCE                                                                                  \
    "this build has no CUDA back end, because " LOCKSTEP_CUDA_LACK "; install the CUDA toolkit " \
    "and cuDNN 9, and build with -DLOCKSTEP_CUDA=ON"

static bool survey_without_cuda(DeviceSurvey *survey, Error *err)
{
    if (!cuda_probe(survey, err))
        return false;
    if (survey->devices)
        return fail(err, "this machine has a GPU, but " ABSENCE);
    snprintf(survey->absence, sizeof survey->absence, ABSENCE);
    return true;
}

static void describe_without_cuda(Facts *facts)
{
    DeviceSurvey survey;
    Error err;
    facts_add_lack(facts, "CUDA toolkit", ABSENCE);
    if (!cuda_probe(&survey, &err))
        facts_add_lack(facts, "driver", err.message);
    else if (!survey.devices)
        facts_add_lack(facts, "GPU", survey.absence);
    else
        facts_add(facts, "GPU", "the driver sees %d", survey.devices);
}

const Backend cuda_backend = {
    .name = "cuda",
    .device_noun = "GPU",
    .first_device_name = "GPU 0",
    .fast_precision_needs = "a GPU of compute capability 8.0 or more",
    .self_test_caveat = "",
    .survey = survey_without_cuda,
    .describe = describe_without_cuda,
};

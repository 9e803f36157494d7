#include "kernels/cuda/runtime/options.h"

#include <stdlib.h>
#include <strings.h>

/* Unset and empty both mean `usual`. */
static bool read_switch(bool *is_set, const char *variable, const char *usual, const char *other,
                        Error *err)
{
    const char *value = getenv(variable);
    *is_set = value && strcasecmp(value, other) == 0;
    if (*is_set || !value || !*value || strcasecmp(value, usual) == 0)
        return true;
    return refuse(err, "%s: '%s' is neither %s nor %s; use one of those, or unset it", variable,
                  value, usual, other);
}

bool gpu_options_read(GpuOptions *options, Error *err)
{
    *options = (GpuOptions){0};
    const char *excluded = getenv(EXCLUDE_VARIABLE);
    if (excluded && !engine_set_parse(&options->excluded, excluded, err))
        return fail_within(err, EXCLUDE_VARIABLE);
    return read_switch(&options->plain_attention, ATTENTION_VARIABLE, "auto", "plain", err) &&
           read_switch(&options->graphs_off, GRAPHS_VARIABLE, "on", "off", err) &&
           read_switch(&options->poison, POISON_VARIABLE, "off", "on", err);
}

#include "cli/run/environment.h"

#include "base/os/process.h"
#include "cli/show/output.h"

json_t *environment_new(const Job *job, const Device *device, const json_t *earlier)
{
    bool is_portable =
        job_is_portable(job, device) && (!earlier || environment_is_portable(earlier));
    const JsonMember members[] = {
        {"version", json_string(LOCKSTEP_VERSION)},
        {"source", json_string(source_fingerprint)},
        {"build", json_fingerprint(process_fingerprint())},
        {"backend", json_string(device->backend->name)},
        {"device", json_text(device->model)},
        {"libraries", json_text(device->libraries)},
        {"engines", *device->engines ? json_text(device->engines) : NULL},
        {"portable", json_boolean(is_portable)},
    };
    return json_members(members, COUNT_OF(members));
}

bool environment_is_portable(const json_t *environment)
{
    return json_is_true(json_object_get(environment, "portable"));
}

bool environment_differs(const json_t *earlier, const json_t *now, const char *key)
{
    if (environment_is_portable(now) && !words_include("version source", key))
        return false;
    const json_t *before = json_object_get(earlier, key);
    const json_t *after = json_object_get(now, key);
    return json_is_string(before) && after && !json_equal(before, after);
}

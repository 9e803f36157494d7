#include "model/io/checkpoint.h"

#include "model/io/state_dict.h"

#include <stdlib.h>
#include <xxhash.h>

/* The members of a StepState that outlast a step. */
static const struct {
    const char *name;
    size_t offset;
    bool is_optional; /* left out while it is 0 */
} counters[] = {
    {"steps", offsetof(StepState, steps), false},
    {"updates", offsetof(StepState, updates), false},
    {"skipped_steps", offsetof(StepState, skipped_steps), false},
    {"empty_steps", offsetof(StepState, empty_steps), false},
    {"damaged_samples", offsetof(StepState, damaged_samples), false},
    {"fraction_bits", offsetof(StepState, fraction_bits), false},
    {"tokens", offsetof(StepState, tokens), true},
    {"repeated_steps", offsetof(StepState, repeated_steps), true},
    {"loss_scale_exponent", offsetof(StepState, loss_scale_exponent), true},
};

/* The format allows only strings as metadata, so each value is JSON in a string. Takes `value`. */
static void put_json(json_t *metadata, const char *key, json_t *value)
{
    ScratchArena arena = {0};
    json_object_set_new(metadata, key, json_string(json_format(&arena, value, JSON_COMPACT)));
    json_decref(value);
}

static json_t *get_json(const Safetensors *stored, const char *key)
{
    const char *text = json_text_at(stored->metadata, key);
    return text ? json_loads(text, JSON_DECODE_ANY, NULL) : NULL;
}

static bool get_integer(int64_t *value, const Safetensors *stored, const char *key, Error *err)
{
    json_auto_t *found = get_json(stored, key);
    *value = json_integer_value(found);
    return json_is_integer(found) || refuse(err, "its metadata has no %s", key);
}

bool checkpoint_save(const char *path, const Optimizer *optimizer, const Snapshot *snapshot,
                     const json_t *notes, Error *err)
{
    json_auto_t *metadata = json_pack("{s:s}", "format", "pt");
    ScratchArena arena = {0};
    json_object_set_new(metadata, WEIGHTS_META_KEY,
                        json_string(weights_meta_text(&arena, &optimizer->model->meta)));
    put_json(metadata, "checkpoint_format", json_integer(CHECKPOINT_FORMAT));
    for (int i = 0; i < COUNT_OF(counters); i++) {
        const int64_t *value =
            (const int64_t *)((const char *)&snapshot->state + counters[i].offset);
        if (*value || !counters[i].is_optional)
            put_json(metadata, counters[i].name, json_integer(*value));
    }
    put_json(metadata, "run", json_deep_copy(notes));

    uint64_t checksum;
    return state_dict_save(&checksum, path, optimizer->model, snapshot,
                           (Naming){.state_names = optimizer->state_names}, metadata, "checksum",
                           err);
}

static bool verify(Checkpoint *checkpoint, const char *path, Error *err)
{
    ScopedFile file = {0};
    if (!file_map_whole(&file, path, err))
        return false;
    uint64_t checksum;
    checkpoint->is_damaged = file.size < sizeof checksum;
    if (!checkpoint->is_damaged) {
        size_t size = file.size - sizeof checksum;
        memcpy(&checksum, file.bytes + size, sizeof checksum);
        checkpoint->is_damaged = checksum != XXH3_64bits(file.bytes, size);
    }
    return !checkpoint->is_damaged ||
           refuse(err, "%s: its contents do not match its checksum", path);
}

bool checkpoint_open(Checkpoint *checkpoint, const char *path, Error *err)
{
    *checkpoint = (Checkpoint){0};
    if (!verify(checkpoint, path, err) || !safetensors_open(&checkpoint->stored, path, err))
        return false;
    if (!get_integer(&checkpoint->format, &checkpoint->stored, "checkpoint_format", err)) {
        checkpoint_close(checkpoint);
        return fail_within(err, "%s", path);
    }
    checkpoint->notes = get_json(&checkpoint->stored, "run");
    return true;
}

/* The checksum shows only that the file is as it was written, not that a run wrote it. */
static bool check_counters(const StepState *state, Error *err)
{
    enum { FEWEST_FRACTION_BITS = -126 }; /* so that the scale is a normal float */
    const int64_t of_steps[] = {state->updates, state->skipped_steps, state->empty_steps};
    const int64_t others[] = {state->damaged_samples, state->tokens, state->repeated_steps};
    bool possible = state->fraction_bits >= FEWEST_FRACTION_BITS &&
                    state->fraction_bits <= MAX_FRACTION_BITS &&
                    state->loss_scale_exponent >= MIN_LOSS_SCALE_EXPONENT &&
                    state->loss_scale_exponent <= MAX_LOSS_SCALE_EXPONENT;
    for (int i = 0; i < COUNT_OF(of_steps); i++)
        possible = possible && of_steps[i] >= 0 && of_steps[i] <= state->steps;
    for (int i = 0; i < COUNT_OF(others); i++)
        possible = possible && others[i] >= 0 && others[i] <= INT64_MAX / 2;
    return possible ||
           refuse(err, "its metadata has counts that no run can reach; remove the file");
}

bool checkpoint_read(Snapshot *snapshot, const Checkpoint *checkpoint, const Optimizer *optimizer,
                     Error *err)
{
    for (int i = 0; i < COUNT_OF(counters); i++) {
        int64_t *value = (int64_t *)((char *)&snapshot->state + counters[i].offset);
        *value = 0;
        if (counters[i].is_optional &&
            !json_object_get(checkpoint->stored.metadata, counters[i].name))
            continue;
        if (!get_integer(value, &checkpoint->stored, counters[i].name, err))
            return false;
    }
    return check_counters(&snapshot->state, err) &&
           state_dict_read(snapshot, optimizer->model,
                           (Naming){.state_names = optimizer->state_names}, &checkpoint->stored,
                           err);
}

void checkpoint_close(Checkpoint *checkpoint)
{
    json_decref(checkpoint->notes);
    safetensors_close(&checkpoint->stored);
}

#include "cli/show/comparison.h"
#include "cli/show/output.h"

#include <inttypes.h>

static const char *const verdicts[] = {
    [VERDICT_SAME_WEIGHTS] = "same",
    [VERDICT_SAME_SO_FAR] = "same_so_far",
    [VERDICT_DIFFERENT] = "different",
    [VERDICT_UNKNOWN] = "unknown",
};

static json_t *text_or_null(const char *text)
{
    return text ? json_text(text) : json_null();
}

static json_t *step_or_null(int64_t step)
{
    return step ? json_integer(step) : json_null();
}

static json_t *differences_json(const Comparison *comparison, ResultEffect effect)
{
    json_t *list = json_array();
    for (int i = 0; i < comparison->differences.count; i++) {
        const Difference *one = &comparison->differences.keys[i];
        if (one->effect == effect)
            json_array_append_new(list, json_pack("{s:s, s:o, s:o}", "key", one->key, "a",
                                                  text_or_null(one->values[0]), "b",
                                                  text_or_null(one->values[1])));
    }
    return list;
}

static json_t *run_json(const Comparison *comparison, int side)
{
    const Record *run = &comparison->runs[side];
    uint64_t fingerprint = comparison->fingerprints[side];
    return json_pack("{s:o, s:s, s:o}", "folder", json_text(run->path), "status",
                     record_status(run), "fingerprint",
                     fingerprint ? json_fingerprint(fingerprint) : json_null());
}

static json_t *describe(const Comparison *comparison)
{
    const JsonMember members[] = {
        {"verdict", json_string(verdicts[comparison->verdict])},
        {"a", run_json(comparison, 0)},
        {"b", run_json(comparison, 1)},
        {"bearing", differences_json(comparison, EFFECT_DIRECT)},
        {"not_bearing", differences_json(comparison, EFFECT_NEUTRAL)},
        {"last_same_step", step_or_null(comparison->divergence.last_same)},
        {"first_different_step", step_or_null(comparison->divergence.first_different)},
    };
    return json_members(members, COUNT_OF(members));
}

static void print_run(const Comparison *comparison, int side)
{
    const Record *run = &comparison->runs[side];
    printf("%c  ", 'A' + side);
    output_plain_text(run->path);
    printf(": %s", record_status(run));
    const json_t *steps = json_object_get(run->summary, "steps");
    const json_t *loss = json_object_get(json_object_get(run->summary, "valid"), "loss");
    if (steps)
        printf(" after %s", counted(json_integer_value(steps), "step").text);
    if (json_is_number(loss))
        printf(", valid loss %.6g", json_number_value(loss));
    if (comparison->fingerprints[side])
        printf(", weights %016" PRIx64, comparison->fingerprints[side]);
    putchar('\n');
}

/* Returns whether there were any. */
static bool print_differences(const Comparison *comparison, ResultEffect effect,
                              const char *heading)
{
    const Difference *end = comparison->differences.keys + comparison->differences.count;
    int width = 0;
    for (const Difference *one = comparison->differences.keys; one < end; one++)
        if (one->effect == effect)
            width = (int)larger(width, (int64_t)strlen(one->key));
    printf("\n%s:%s\n", heading, width ? "" : " none");
    for (const Difference *one = comparison->differences.keys; one < end; one++) {
        if (one->effect != effect)
            continue;
        printf("  %-*s  ", width, one->key);
        for (int side = 0; side < 2; side++) {
            output_plain_text(one->values[side] ? one->values[side] : "(not set)");
            fputs(side ? "\n" : "  ->  ", stdout);
        }
    }
    return width;
}

static void print_divergence(FirstDivergence divergence)
{
    ShortText apart = count_text(divergence.first_different),
              alike = count_text(divergence.last_same);
    if (!divergence.first_different && !divergence.last_same)
        puts("The final weights differ.");
    else if (!divergence.first_different)
        printf("The final weights differ, though the runs are alike up to step %s.\n", alike.text);
    else if (divergence.first_different == divergence.last_same + 1)
        printf("The runs diverge at step %s, the first whose loss, gradient or rate differs.\n",
               apart.text);
    else
        printf("The runs diverge after step %s and by step %s; those between were not recorded.\n",
               alike.text, apart.text);
}

static void print_verdict(const Comparison *comparison, bool is_explained)
{
    switch (comparison->verdict) {
    case VERDICT_SAME_WEIGHTS:
        puts("The final weights are the same, bit for bit.");
        break;
    case VERDICT_SAME_SO_FAR:
        printf("The runs are alike up to step %s, which is as far as both went.\n",
               count_text(comparison->divergence.last_same).text);
        break;
    case VERDICT_UNKNOWN:
        puts("The runs have no step in common to compare.");
        break;
    case VERDICT_DIFFERENT:
        print_divergence(comparison->divergence);
        if (is_explained)
            break;
        if (comparison->runs[0].summary && comparison->runs[1].summary)
            puts("Nothing on record explains that. Suspect a file that was changed since, a resume "
                 "with another build or device,\nor faulty hardware, which `lockstep doctor "
                 "--self-test` may show.");
        else
            puts("The data, build and hardware of an unfinished run are not on record yet.");
    }
}

void comparison_print(const Comparison *comparison, bool as_json)
{
    if (as_json) {
        output_json(describe(comparison));
        return;
    }
    print_run(comparison, 0);
    print_run(comparison, 1);
    bool is_explained =
        print_differences(comparison, EFFECT_DIRECT, "Differences that affect the result");
    print_differences(comparison, EFFECT_NEUTRAL, "Differences that do not");
    putchar('\n');
    for (int side = 0; side < 2; side++)
        if (!folder_has(comparison->runs[side].path, FILE_STEP_HASHES))
            printf("%c has no " FILE_STEP_HASHES ", so its steps cannot be compared.\n",
                   'A' + side);
    print_verdict(comparison, is_explained);
}

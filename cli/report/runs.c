#include "cli/report/runs.h"

#include "cli/run/metrics.h"

#include <math.h>
#include <string.h>

static const char *const measure_keys[] = {"samples", "step", "training_seconds"};
static const char *const summary_keys[] = {"samples", "steps", "training_seconds"};

/* Its key in metrics.jsonl. NULL for the speed, which is derived, and for what is not reported. */
static const char *key_of(const ReportedRun *run, Quantity quantity)
{
    static const char *const keys[QUANTITY_COUNT] = {
        [LEARNING_RATE] = "lr", [GRADIENT_NORM] = "grad_norm", [NOISE_SCALE] = "noise_scale"};
    const Metric *metric = quantity_metric(quantity);
    if (!metric)
        return keys[quantity];
    bool ranks_run = metric == all_metrics[run->record.recipe.train.best_by];
    return ranks_run || metric->prominence >= SHOWN_IN_REPORTS ? metric->name : NULL;
}

static void take_line(void *context, json_t *line)
{
    ReportedRun *run = context;
    double before[MEASURE_COUNT];
    for (int i = 0; i < MEASURE_COUNT; i++) {
        before[i] = run->reached[i];
        run->reached[i] = json_number_at(line, measure_keys[i]);
    }
    double speed = (run->reached[BY_SAMPLES] - before[BY_SAMPLES]) /
                   (run->reached[BY_SECONDS] - before[BY_SECONDS]);
    for (int i = 0; i < QUANTITY_COUNT; i++) {
        if (is_validation(i) != metrics_is_validation(line) || (!key_of(run, i) && i != SPEED))
            continue;
        run->latest[i] = i == SPEED ? speed : json_number_at(line, key_of(run, i));
        if (run->curves)
            curve_add(&run->curves[i], run->reached, run->latest[i]);
    }
}

static void take_summary(ReportedRun *run, const json_t *summary)
{
    for (int i = 0; i < MEASURE_COUNT; i++)
        run->reached[i] = json_number_at(summary, summary_keys[i]);
    const json_t *valid = json_object_get(summary, "valid");
    for (int i = 0; valid && i < QUANTITY_COUNT; i++)
        if (is_validation(i) && key_of(run, i))
            run->latest[i] = json_number_at(valid, key_of(run, i));
}

/* The more curves share a chart, the less detail each can show. */
static int curve_room(int expected)
{
    return expected == 1 ? 192 : expected <= RUNS_FEW ? 128 : 64;
}

bool runs_add(Runs *runs, Arena *arena, const char *path, const char *name, int expected,
              Error *err)
{
    ReportedRun run = {.name = name};
    for (int i = 0; i < QUANTITY_COUNT; i++)
        run.latest[i] = NAN;
    if (runs->count < RUNS_DRAWN)
        run.curves = ARENA_NEW(arena, Curve, QUANTITY_COUNT);
    for (int i = 0; run.curves && i < QUANTITY_COUNT; i++)
        run.curves[i] = curve_new(arena, curve_room(expected));
    bool read = record_open(&run.record, arena, path, err);
    json_t *valid = json_object_get(run.record.summary, "valid");
    /* Only the page of one run lists them, and they may be thousands. */
    if (expected > 1) {
        json_object_del(valid, "classes");
        json_object_del(valid, "confusion");
        json_object_del(run.record.summary, "layers");
    }
    if (!read || ((run.curves || !valid) && !metrics_visit(path, take_line, &run, err))) {
        record_close(&run.record);
        return false;
    }
    if (run.record.summary)
        take_summary(&run, run.record.summary);
    ARENA_APPEND(arena, runs->runs, runs->count, run);
    return true;
}

void runs_close(Runs *runs)
{
    for (int i = 0; i < runs->count; i++)
        record_close(&runs->runs[i].record);
}

bool run_diverged(const ReportedRun *run)
{
    return strcmp(record_status(&run->record), "diverged") == 0;
}

double run_speed(const ReportedRun *run)
{
    return run->record.summary ? json_number_at(run->record.summary, "samples_per_second")
                               : run->reached[BY_SAMPLES] / run->reached[BY_SECONDS];
}

bool runs_have(const Runs *runs, Quantity quantity)
{
    for (int i = 0; i < runs->count; i++) {
        const ReportedRun *run = &runs->runs[i];
        if (!isnan(run->latest[quantity]) || (run->curves && run->curves[quantity].count))
            return true;
    }
    return false;
}

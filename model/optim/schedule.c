#include "model/optim/schedule.h"

#include "base/portable_math.h"

#include <inttypes.h>
#include <math.h>

static const char *const scalings[] = {"none", "linear", "sqrt", NULL};

enum { SCHEDULE_CONSTANT, SCHEDULE_LINEAR, SCHEDULE_COSINE, SCHEDULE_STEP, SCHEDULE_WSD };
static const char *const schedules[] = {"constant", "linear", "cosine", "step", "wsd", NULL};

static const Field rewarm_fields[] = {
    {FIELD(Rewarm, after), .required = true, .min = {CLOSED, 1}, .max = {CLOSED, INT32_MAX},
     .help = "The step after which the climb begins."},
    {FIELD(Rewarm, from), .default_text = "0", .min = {CLOSED, 0},
     .help = "The rate that it starts from."},
    {FIELD(Rewarm, steps), .default_text = "0", .min = {CLOSED, 0}, .max = {CLOSED, INT32_MAX},
     .help = "How many steps it takes to reach the schedule."},
};

static const Section rewarm_section = {"rewarm", "A second warm-up.",
                                       SECTION(Rewarm, rewarm_fields)};

static const Field fields[] = {
    {FIELD(LrSettings, base), .known_as = "lr learning_rate", .default_text = "auto",
     .word = "auto", .min = {CLOSED, 0},
     .help = "The peak rate, before scaling. For adamw and lamb, auto is 1e-3, or 5e-5 with "
             "model.weights, or 2e-4 with model.lora. sgd and lars need a number."},
    {FIELD(LrSettings, base_batch), .min = {CLOSED, 1}, .max = {CLOSED, INT32_MAX},
     .help = "The global batch that `base` was tuned at. Scaling needs it."},
    {FIELD(LrSettings, scaling), .default_text = "none", .choices = scalings,
     .help = "peak = base x (global / base_batch) ^ p, where p is 0, 1 or 0.5."},
    {FIELD(LrSettings, warmup), .default_text = "0 steps",
     .help = "How long the rate climbs: step s of W, from 1, has s / W of the peak."},
    {FIELD(LrSettings, schedule), .default_text = "constant", .choices = schedules,
     .help = "What the rate does after the warm-up. wsd (warm-up, stable, decay) stays at the "
             "peak, and falls linearly in the cooldown."},
    {FIELD(LrSettings, cooldown), .known_as = "num_decay_steps decay_steps",
     .help = "For wsd: how long the rate falls at the end of the run. Without it, 20%."},
    {FIELD(LrSettings, final_fraction), .default_text = "0", .min = {CLOSED, 0}, .max = {CLOSED, 1},
     .help = "Where a linear, cosine or wsd schedule ends, as a part of the peak."},
    {FIELD(LrSettings, milestones),
     .help = "For a step schedule: the times, from the start, after which the rate drops."},
    {FIELD(LrSettings, factor), .known_as = "gamma", .default_text = "0.1", .min = {CLOSED, 0},
     .max = {CLOSED, 2},
     .help = "What each milestone multiplies the rate by. Above 1, it makes a range test."},
    {FIELD(LrSettings, layer_decay), .min = {OPEN, 0}, .max = {CLOSED, 1},
     .help = "For fine-tuning: the head has the full rate, and each block this part of the rate "
             "of the one after it, as in timm. 0.75 is usual."},
    {FIELD(LrSettings, rewarm), .section = &rewarm_section,
     .help = "How an extended run climbs from its last rate to its new schedule. `resume --out` "
             "sets this."},
};

const Section lr_section = {"lr", "The learning rate.", SECTION(LrSettings, fields)};

bool timeline_steps(int64_t *steps, const Timeline *timeline, Duration duration,
                    const Origin *origin, const char *key, Error *err)
{
    if (duration.unit == UNIT_TOKENS && timeline->step_tokens == 0)
        return settings_refuse(err, origin, key,
                               "this data has no tokens; use epochs, steps or samples");
    if (duration.unit == UNIT_PERCENT && !timeline->steps)
        return settings_refuse(err, origin, key,
                               "a percentage is a part of this key; use epochs, steps or samples");
    double amount = duration.amount;
    if (duration.unit == UNIT_SAMPLES)
        amount = ceil(amount / (double)timeline->global_batch);
    else if (duration.unit == UNIT_TOKENS)
        amount = ceil(amount / timeline->step_tokens);
    else if (duration.unit == UNIT_EPOCHS)
        amount *= (double)timeline->epoch_steps;
    else if (duration.unit == UNIT_PERCENT)
        amount = amount * (double)timeline->steps / 100;
    if (amount > INT32_MAX)
        return settings_refuse(err, origin, key, "this is past the limit of %d steps", INT32_MAX);
    *steps = duration.unit != UNIT_NONE && amount > 0 ? larger(1, llround(amount)) : 0;
    return true;
}

static bool scale_peak(Schedule *schedule, int64_t global_batch, Arena *arena, Error *err)
{
    const LrSettings *settings = schedule->settings;
    schedule->peak = settings->base;
    schedule->derivation = "lr.base, not scaled";
    if (settings->scaling == SCALING_NONE)
        return true;
    if (!settings->base_batch)
        return settings_refuse(err, &settings->origin, "scaling",
                               "%s scaling needs lr.base_batch, the global batch that lr.base was "
                               "tuned at",
                               scalings[settings->scaling]);
    bool is_linear = settings->scaling == SCALING_LINEAR;
    double ratio = (double)global_batch / (double)settings->base_batch;
    schedule->peak *= is_linear ? ratio : sqrt(ratio);
    schedule->derivation = arena_format(arena, "%g x %s(%" PRId64 " / %" PRId64 "), %s scaling",
                                        settings->base, is_linear ? "" : "sqrt", global_batch,
                                        settings->base_batch, scalings[settings->scaling]);
    return true;
}

static bool place_milestones(Schedule *schedule, const Timeline *timeline, Arena *arena, Error *err)
{
    const LrSettings *settings = schedule->settings;
    if (!settings->milestones.count)
        return settings_refuse(err, &settings->origin, "schedule",
                               "step needs lr.milestones, such as [30 epochs, 60 epochs]");
    schedule->milestones = ARENA_NEW(arena, int64_t, settings->milestones.count);
    for (int i = 0; i < settings->milestones.count; i++)
        if (!timeline_steps(&schedule->milestones[i], timeline, settings->milestones.values[i],
                            &settings->origin, "milestones", err))
            return false;
    schedule->decay = arena_format(arena, "x %g at each of %d milestones", settings->factor,
                                   settings->milestones.count);
    return true;
}

static bool place_cooldown(Schedule *schedule, const Timeline *timeline, Arena *arena, Error *err)
{
    const LrSettings *settings = schedule->settings;
    Duration cooldown = settings->cooldown.unit ? settings->cooldown : (Duration){20, UNIT_PERCENT};
    if (!timeline_steps(&schedule->cooldown_steps, timeline, cooldown, &settings->origin,
                        "cooldown", err))
        return false;
    int64_t after_warmup = larger(schedule->steps - schedule->warmup_steps, 0);
    schedule->decay =
        arena_format(arena, "constant, and linear to %g in the last %s",
                     schedule->peak * settings->final_fraction,
                     counted(smaller(schedule->cooldown_steps, after_warmup), "step").text);
    return true;
}

bool schedule_init(Schedule *schedule, const LrSettings *settings, const Timeline *timeline,
                   Warnings *warnings, Error *err)
{
    Arena *arena = warnings->arena;
    *schedule = (Schedule){.settings = settings, .steps = timeline->steps, .decay = "constant"};
    if (!scale_peak(schedule, timeline->global_batch, arena, err) ||
        !timeline_steps(&schedule->warmup_steps, timeline, settings->warmup, &settings->origin,
                        "warmup", err))
        return false;
    if (schedule->warmup_steps > schedule->steps)
        warnings_add(warnings,
                     "lr.warmup is %" PRId64 " steps and the run only %" PRId64
                     ", so the rate never reaches its peak",
                     schedule->warmup_steps, schedule->steps);
    if (settings->cooldown.unit && settings->schedule != SCHEDULE_WSD)
        warnings_add(warnings, "lr.cooldown has no effect unless lr.schedule is wsd");
    if (settings->schedule == SCHEDULE_STEP)
        return place_milestones(schedule, timeline, arena, err);
    if (settings->milestones.count)
        warnings_add(warnings, "lr.milestones has no effect unless lr.schedule is step");
    if (settings->schedule == SCHEDULE_WSD)
        return place_cooldown(schedule, timeline, arena, err);
    if (settings->schedule != SCHEDULE_CONSTANT)
        schedule->decay = arena_format(arena, "%s to %g", schedules[settings->schedule],
                                       schedule->peak * settings->final_fraction);
    return true;
}

/* The part of the peak that is left at a step. */
static double decay(const Schedule *schedule, int64_t step)
{
    const LrSettings *settings = schedule->settings;
    double left = 1;
    for (int i = 0; schedule->milestones && i < settings->milestones.count; i++)
        if (step >= schedule->milestones[i])
            left *= settings->factor;
    int64_t start = schedule->warmup_steps;
    if (settings->schedule == SCHEDULE_WSD)
        start = larger(start, schedule->steps - schedule->cooldown_steps);
    if (settings->schedule == SCHEDULE_CONSTANT || settings->schedule == SCHEDULE_STEP ||
        step < start)
        return left;
    double progress = (double)(step - start) / (double)(schedule->steps - start);
    left = settings->schedule == SCHEDULE_COSINE ? (1 + portable_cos(M_PI * progress)) / 2
                                                 : 1 - progress;
    return settings->final_fraction + (1 - settings->final_fraction) * left;
}

double schedule_rate(const Schedule *schedule, int64_t step)
{
    const Rewarm *rewarm = &schedule->settings->rewarm;
    if (rewarm->after && step >= rewarm->after) {
        double target = schedule->peak * decay(schedule, step);
        int64_t climbed = step + 1 - rewarm->after;
        if (climbed >= rewarm->steps)
            return target;
        return rewarm->from + (target - rewarm->from) * (double)climbed / (double)rewarm->steps;
    }
    double warmed =
        step < schedule->warmup_steps ? (double)(step + 1) / (double)schedule->warmup_steps : 1;
    return schedule->peak * warmed * decay(schedule, step);
}

/* timm's ModelEmaV3 with use_warmup. It starts at 0, so the starting weights have no part. */
double schedule_ema_decay(double decay, int64_t step)
{
    return fmin(decay, 1 - 1 / portable_pow((double)(step + 1), 2.0 / 3));
}

#include "cli/continuation.h"

#include "cli/difference.h"
#include "cli/output.h"

#include <inttypes.h>

bool continuation_check_recipe(Recipe *earlier, Job *job, const Item *document, const char *folder,
                               bool extending, Error *err)
{
    Arena *arena = &job->arena;
    if (!settings_read(earlier, &recipe_section, document, "", arena, err))
        return false;
    Recipe allowed = *earlier;
    const Recipe *now = &job->recipe;
    bool same_duration = allowed.train.duration.amount == now->train.duration.amount &&
                         allowed.train.duration.unit == now->train.duration.unit;
    if (extending)
        allowed.train.duration = now->train.duration;
    const char *changes = difference_text(arena, &recipe_section, &allowed, now);
    if (!changes)
        return true;
    return refuse(err, "the run in %s cannot go on, as this would change its result: %s; %s",
                  folder, changes,
                  same_duration || extending
                      ? "undo that, or start a new run"
                      : "to train for longer, use `lockstep resume` with --out and a new folder");
}

/* A schedule that is laid over the whole duration moves when that changes. */
static bool compare_schedules(Job *job, const Recipe *earlier, const History *history, Error *err)
{
    Timeline timeline = job->timeline;
    Warnings ignored = {.arena = &job->arena};
    Schedule before;
    if (!timeline_steps(&timeline.steps, &job->timeline, earlier->train.duration,
                        &earlier->train.origin, "duration", err) ||
        !schedule_init(&before, &earlier->lr, &timeline, &ignored, err))
        return false;
    Schedule now = job->schedule;
    now.warmup_steps = before.warmup_steps;
    int64_t shared = smaller(before.steps, now.steps);
    int64_t alike = 0;
    while (alike < shared && schedule_rate(&before, alike) == schedule_rate(&now, alike))
        alike++;
    int64_t step = history->checkpoint_step;
    if (alike < shared && step < now.steps)
        warnings_add(
            &job->warnings,
            "the schedule changes shape, as it now spans %" PRId64 " steps and not %" PRId64
            ": the rate goes from %.3g to %.3g at step %" PRId64 "%s",
            now.steps, before.steps, schedule_rate(&before, step - 1), schedule_rate(&now, step),
            step + 1, alike < step ? ", and the result will not be that of an unbroken run" : "");
    return true;
}

static void keep_warmup(Job *job, int64_t steps)
{
    if (steps == job->schedule.warmup_steps)
        return;
    warnings_add(&job->warnings, "lr.warmup stays at %s, as in the run so far",
                 counted(steps, "step").text);
    job->recipe.lr.warmup = (Span){(double)steps, UNIT_STEPS};
    job->schedule.warmup_steps = steps;
}

bool continuation_join_schedule(Job *job, const Recipe *earlier, const History *history,
                                bool extending, Error *err)
{
    if (extending && !compare_schedules(job, earlier, history, err))
        return false;
    /* A warm-up given as a percentage would grow with an extended run, and might begin again. */
    if (history->checkpoint_step)
        keep_warmup(job, history->warmup_steps);
    return true;
}

bool continuation_share_schedule(Job *job, Error *err)
{
    int64_t steps = job->schedule.warmup_steps;
    if (job->team && !team_broadcast(job->team, &steps, sizeof steps, err))
        return false;
    keep_warmup(job, steps);
    return true;
}

#include "cli/run/continuation.h"

#include "cli/recipe/difference.h"
#include "cli/recipe/recipe.h"

#include <inttypes.h>

/* Whether the command line sets this key of `lr`, as against the run's own recipe. */
static bool is_overridden(const Job *job, const char *key)
{
    const Item *item = item_find_key(job->recipe.lr.origin.item, key);
    return item && item->place.layer > RECIPE_MAX_FILES;
}

/* In an extension, lr.warmup on the command line is the length of the climb after `step`. */
static bool stated_rewarm_steps(int64_t *steps, const Job *job, Duration warmup, int64_t step,
                                Error *err)
{
    Timeline added = job->timeline;
    added.steps -= step;
    return timeline_steps(steps, &added, warmup, &job->recipe.lr.origin, "warmup", err);
}

/* Whether an lr.warmup override only repeats the command that began this extension. */
static bool repeats_warmup(const Job *job, const Recipe *earlier, const char *folder)
{
    int64_t step = folder_parent_step(folder);
    if (!step || !is_overridden(job, "warmup"))
        return false;
    const Rewarm *rewarm = &earlier->lr.rewarm;
    if (rewarm->after != step)
        return true;
    int64_t steps;
    return stated_rewarm_steps(&steps, job, job->recipe.lr.warmup, step, &(Error){0}) &&
           steps == rewarm->steps;
}

bool continuation_check_recipe(Recipe *earlier, Job *job, const Item *document, const char *folder,
                               bool extending, Error *err)
{
    Arena *arena = &job->arena;
    if (!recipe_read(earlier, document, arena, err))
        return false;
    if (!extending && repeats_warmup(job, earlier, folder))
        job->recipe.lr.warmup = earlier->lr.warmup;
    Recipe allowed = *earlier;
    const Recipe *now = &job->recipe;
    const char *changes = difference_text(arena, &recipe_section, earlier, now);
    allowed.train.duration = now->train.duration;
    allowed.train.patience = now->train.patience;
    allowed.lr = now->lr;
    const char *forbidden = difference_text(arena, &recipe_section, &allowed, now);
    if (extending)
        changes = forbidden;
    if (!changes)
        return true;
    return refuse(err, "the run in %s cannot go on, as this would change its result: %s; %s",
                  folder, changes,
                  forbidden ? "undo that, or start a new run"
                            : "to train for longer or at another rate, use `lockstep resume` with "
                              "--out and a new folder");
}

static void set_warmup(Job *job, int64_t steps)
{
    if (steps == job->schedule.warmup_steps)
        return;
    job->recipe.lr.warmup = (Duration){(double)steps, UNIT_STEPS};
    job->schedule.warmup_steps = steps;
}

static bool earlier_schedule(Schedule *before, Job *job, const Recipe *earlier,
                             const History *history, Error *err)
{
    Timeline timeline = job->timeline;
    Warnings ignored = {.arena = &job->arena};
    if (!timeline_steps(&timeline.steps, &job->timeline, earlier->train.duration,
                        &earlier->train.origin, "duration", err))
        return false;
    /* An epoch is shorter than it was if the data is now split differently. */
    timeline.steps = larger(timeline.steps, history->checkpoint_step);
    if (!schedule_init(before, &earlier->lr, &timeline, &ignored, err))
        return false;
    before->warmup_steps = history->warmup_steps;
    return true;
}

/* A tenth of the added steps, or the run's own warm-up if that is longer, but at most half. */
static int64_t usual_rewarm_steps(int64_t added, int64_t warmup)
{
    enum { FEWEST = 10 };
    return smaller(larger(larger(added / 10, warmup), FEWEST), divide_up(added, 2));
}

static double last_rate(const Schedule *before, int64_t step)
{
    /* An extension that took no step of its own is still at its parent's rate. */
    const Rewarm *rewarm = &before->settings->rewarm;
    return rewarm->after == step ? rewarm->from : schedule_rate(before, step - 1);
}

static void note_change(Job *job, const Schedule *before, int64_t step)
{
    const Schedule *now = &job->schedule;
    const Rewarm *rewarm = &job->recipe.lr.rewarm;
    const char *span =
        before->steps == now->steps
            ? ""
            : arena_format(&job->arena, " now spans %" PRId64 " steps and not %" PRId64 ", and",
                           now->steps, before->steps);
    double last = last_rate(before, step);
    if (rewarm->after == step && rewarm->steps > 1) {
        int64_t end = smaller(step + rewarm->steps, now->steps);
        notes_add(&job->notes, "schedule",
                  "it%s warms up from %.3g to %.3g in steps %" PRId64 " to %" PRId64
                  "; lr.warmup sets how long",
                  span, last, schedule_rate(now, end - 1), step + 1, end);
    } else {
        notes_add(&job->notes, "schedule", "it%s goes from %.3g to %.3g at step %" PRId64, span,
                  last, schedule_rate(now, step), step + 1);
    }
}

/* The new schedule is laid over the whole new duration, so it may be far from the run's last rate.
 * A drop does no harm, but a jump up can undo what was learned. `warmup` is as it was stated. */
static bool extend_schedule(Job *job, const Schedule *before, int64_t step, Duration warmup,
                            Error *err)
{
    const Schedule *now = &job->schedule;
    LrSettings *lr = &job->recipe.lr;
    int64_t steps = usual_rewarm_steps(now->steps - step, now->warmup_steps);
    bool is_stated = is_overridden(job, "warmup");
    if (is_stated && !stated_rewarm_steps(&steps, job, warmup, step, err))
        return false;

    double last = last_rate(before, step);
    double would_be = schedule_rate(now, step - 1);
    bool changes = would_be != schedule_rate(before, step - 1);
    bool jumps = changes && would_be > last && schedule_rate(now, step) > last;
    bool is_warming = step < larger(now->warmup_steps, lr->rewarm.after + lr->rewarm.steps);
    if (!is_overridden(job, "rewarm") && (jumps || (is_stated && is_warming)))
        lr->rewarm = (Rewarm){.after = step, .from = last, .steps = steps};
    else if (is_stated)
        notes_add(&job->notes, "warm-up", "there is none, as the rate does not rise");
    if (changes || lr->rewarm.after == step)
        note_change(job, before, step);
    return true;
}

bool continuation_join_schedule(Job *job, const Recipe *earlier, const History *history,
                                bool extending, Error *err)
{
    int64_t step = history->checkpoint_step;
    if (!step)
        return true;
    /* A warm-up given as a percentage would grow with an extended run, and might begin again. */
    Duration warmup = job->recipe.lr.warmup;
    if (history->warmup_steps != job->schedule.warmup_steps && !is_overridden(job, "warmup"))
        notes_add(&job->notes, "warm-up", "lr.warmup stays at %s, as in the run so far",
                  counted(history->warmup_steps, "step").text);
    set_warmup(job, history->warmup_steps);
    /* As it was written, since a later resume compares it with the checkpoint's. */
    if (!extending)
        job->recipe.lr.warmup = earlier->lr.warmup;
    if (!extending || step == job->timeline.steps)
        return true;
    Schedule before;
    return earlier_schedule(&before, job, earlier, history, err) &&
           extend_schedule(job, &before, step, warmup, err);
}

bool continuation_share_schedule(Job *job, Error *err)
{
    Rewarm *rewarm = &job->recipe.lr.rewarm;
    struct {
        int64_t warmup_steps;
        Rewarm rewarm;
    } shared = {job->schedule.warmup_steps, *rewarm};
    if (job->group && !group_broadcast(job->group, &shared, sizeof shared, err))
        return false;
    set_warmup(job, shared.warmup_steps);
    shared.rewarm.origin = rewarm->origin; /* rank 0's pointers mean nothing here */
    *rewarm = shared.rewarm;
    return true;
}

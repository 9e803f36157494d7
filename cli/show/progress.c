#include "cli/show/progress.h"

#include "base/os/extensions.h"
#include "base/os/system.h"
#include "cli/show/output.h"

#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

enum { NARROWEST_BAR = 5, WIDEST_BAR = 30, DEFAULT_COLUMNS = 80 };

static const double bar_seconds = 0.2;
static const double line_seconds = 10;

static Count finest_count(const Job *job, const StepState *state)
{
    Count counts[MAX_COUNTS];
    return counts[job_counts(counts, job, state) - 1];
}

bool progress_has_terminal(void)
{
    const char *terminal = getenv("TERM");
    return isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
}

Progress progress_start(const Job *job, const StepState *first)
{
    return (Progress){
        .job = job,
        .is_terminal = progress_has_terminal(),
        .first_step = first->steps,
        .first_count = finest_count(job, first).amount,
        .loss = NAN,
    };
}

void progress_clear(Progress *progress)
{
    if (progress->bar_shown)
        fputs("\r\033[K", stderr);
    progress->bar_shown = false;
}

void progress_say(Progress *progress, const char *format, ...)
{
    progress_clear(progress);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
}

/* A line that wraps could not be drawn over, so it is cut to the terminal's width. */
void progress_draw_bar(Progress *progress, double done, const char *text)
{
    int known = terminal_columns(STDERR_FILENO);
    int columns = (known ? known : DEFAULT_COLUMNS) - 1;
    int width = (int)smaller(WIDEST_BAR, columns - (int)strlen(text) - (int)strlen("[] "));
    char bar[WIDEST_BAR + 1] = "";
    for (int i = 0; i < width; i++)
        bar[i] = i < (int)(done * width) ? '#' : '-';
    if (width >= NARROWEST_BAR)
        fprintf(stderr, "\r[%s] %s\033[K", bar, text);
    else
        fprintf(stderr, "\r%.*s\033[K", columns, text);
    progress->bar_shown = true;
}

void progress_step(Progress *progress, const StepState *state, double seconds)
{
    const Timeline *timeline = &progress->job->timeline;
    progress->loss_sum += state->metrics[METRIC_LOSS];
    progress->weight += state->metrics[METRIC_WEIGHT];
    double now = system_seconds();
    bool is_due = now - progress->shown_at >= (progress->is_terminal ? bar_seconds : line_seconds);
    if (state->diverged_step ||
        (!is_due && progress->shown_at > 0 && state->steps < timeline->steps))
        return;
    if (progress->weight > 0)
        progress->loss = progress->loss_sum / progress->weight;
    progress->loss_sum = progress->weight = 0;
    progress->shown_at = now;

    double steps_per_second = (double)(state->steps - progress->first_step) / fmax(seconds, 1e-9);
    Count count = finest_count(progress->job, state);
    double rate = (double)(count.amount - progress->first_count) / fmax(seconds, 1e-9);
    char text[512];
    snprintf(text, sizeof text, "step %s/%s  loss %s  %s %s/s  %s left",
             count_text(state->steps).text, count_text(timeline->steps).text,
             figure_text(progress->loss).text, rate_text(rate).text, count.name,
             clock_text((double)(timeline->steps - state->steps) / steps_per_second).text);
    if (progress->is_terminal)
        progress_draw_bar(progress, (double)state->steps / (double)timeline->steps, text);
    else
        progress_say(progress, "%s  lr %.3g", text, state->learning_rate);
}

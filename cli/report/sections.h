/* The parts of a page. A section that has nothing to show prints nothing. */
#pragma once

#include "cli/report/chart.h"
#include "cli/report/runs.h"
#include "cli/sweep/ranking.h"

/* Whole accounts, each with a headline. */
bool show_runs(Page *page, const char *const *folders, int count, Error *err);
bool show_sweep(Page *page, const char *folder, Error *err);
bool show_scale(Page *page, const char *folder, Error *err);

void show_curves(Page *page, const Runs *runs, const char *note);
/* Of one run's last validation. */
void show_validation(Page *page, const Record *record);
/* The figure of a `confusion` with these classes' names, unless either is NULL. */
void show_confusion(Page *page, const json_t *matrix, const json_t *names);
/* Draws the `layers` of a summary, which may be NULL. */
void show_layers(Page *page, const json_t *layers);
void show_time_of_runs(Page *page, const Runs *runs);
void show_scaling_of_runs(Page *page, const Runs *runs);
void show_differences(Page *page, const Runs *runs);

/* The metric over the swept keys. */
void show_landscape(Page *page, const Ranking *ranking);
/* "#1 (64, 0.1)": the rank, from 0 here, and the values. */
const char *setting_label(Arena *arena, const Ranking *ranking, int rank);
Notation ranking_notation(const Ranking *ranking);

/* Bars of the `time` of summaries or of trials. */
typedef struct TimeBar {
    const char *name; /* as HTML; NULL for a bar that is alone */
    const json_t *time;
} TimeBar;
void show_time(Page *page, const TimeBar *bars, int count);
/* "Compute took 91% of the time.", or "" without a breakdown. */
ShortText time_verdict(const json_t *time);

/* " of 4 threads" for the devices of a summary's hardware or of a trial, or "" with one. */
const char *threads_text(Page *page, const json_t *hardware);

/* The length of the folders that all the paths start with. */
size_t common_folder(const char *const *paths, int count);

/* Its last part, as HTML. */
const char *folder_title(Page *page, const char *path);

static inline Notation metric_notation(const Metric *metric)
{
    return metric->is_fraction ? NOTATION_PERCENT : NOTATION_NUMBER;
}

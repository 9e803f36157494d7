#include "cli/measure/diagnosis.h"
#include "cli/measure/projection.h"
#include "cli/report/report.h"
#include "cli/show/output.h"
#include "cli/show/timing.h"

typedef struct Answer {
    Prober prober;
    Links links;
    Scaling scaling;
    Diagnosis diagnosis;
    Projection projections[PROJECTIONS];
    Folder folder;
} Answer;

static double rate_of(const Measured *trial)
{
    return (double)trial->setup.global / trial->pace.seconds;
}

static int cores_of(const Measured *trial)
{
    return trial->setup.devices * trial->setup.threads;
}

/* `units` are the devices or cores that gave the speed-up. */
static json_t *describe_trial(const Measured *trial, double speedup, int units)
{
    Setup setup = trial->setup;
    const JsonMember members[] = {
        {"devices", json_integer(setup.devices)},
        {"threads", json_integer(setup.threads)},
        {"mode", json_string(setup_mode(setup))},
        {"workers",
         setup.workers == SETTING_AUTO ? json_string("auto") : json_integer(setup.workers)},
        {"samples_per_second", json_number(rate_of(trial))},
        {"speedup", json_number(speedup)},
        {"efficiency", json_number(speedup / units)},
        {"time", times_json(&trial->pace.times)},
    };
    return json_members(members, COUNT_OF(members));
}

static json_t *describe(const Answer *answer)
{
    const Scaling *scaling = &answer->scaling;
    json_t *trials = json_array(), *projections = json_array(), *costs = json_object();
    json_t *thread_trials = json_array();
    for (int i = 0; i < scaling->count; i++) {
        const Measured *trial = &scaling->trials[i];
        double speedup = scaling_speedup(scaling, trial);
        json_array_append_new(trials, describe_trial(trial, speedup, trial->setup.devices));
    }
    for (int i = 0; i < scaling->thread_trial_count; i++) {
        const Measured *trial = &scaling->thread_trials[i];
        double speedup = scaling_core_speedup(scaling, trial);
        json_array_append_new(thread_trials, describe_trial(trial, speedup, cores_of(trial)));
    }
    for (const Projection *row = answer->projections; row < answer->projections + PROJECTIONS;
         row++)
        json_array_append_new(projections,
                              json_pack("{s:i, s:I, s:f, s:f, s:f}", "devices", row->devices,
                                        "global_batch", (json_int_t)row->global,
                                        "samples_per_second", row->samples_per_second, "speedup",
                                        row->speedup, "efficiency", row->speedup / row->devices));
    for (Limit limit = 0; limit < LIMIT_NONE; limit++)
        json_object_set_new(costs, limit_names[limit], json_number(answer->diagnosis.costs[limit]));
    const JsonMember members[] = {
        {"limit", json_string(limit_names[answer->diagnosis.limit])},
        {"finding", json_string(answer->diagnosis.finding)},
        {"advice", json_string(answer->diagnosis.advice)},
        {"costs", costs},
        {"backend", json_string(answer->prober.job.placement.backend->name)},
        {"trials", trials},
        {"thread_trials", thread_trials},
        {"projection", projections},
        {"links",
         json_pack("{s:f, s:f, s:b}", "within_host", answer->links.within_host, "between_hosts",
                   answer->links.between_hosts, "given", answer->links.given)},
    };
    return json_members(members, COUNT_OF(members));
}

static void print_trials(const Scaling *scaling)
{
    puts("devices  mode       workers   samples/s  speed-up  efficiency    input  compute  comm.  "
         "waiting  update");
    static const int widths[TIME_USES] = {8, 8, 6, 8, 7};
    for (const Measured *trial = scaling->trials; trial < scaling->trials + scaling->count;
         trial++) {
        Setup setup = trial->setup;
        double speedup = scaling_speedup(scaling, trial);
        printf("%c %5d  %-9s  %7s  %10s  %8.2f  %9.0f%%", trial == scaling->own ? '*' : ' ',
               setup.devices, setup_mode(setup),
               setup.workers == SETTING_AUTO ? "auto" : count_text(setup.workers).text,
               rate_text(rate_of(trial)).text, speedup, 100 * speedup / setup.devices);
        for (int use = 0; use < TIME_USES; use++)
            printf("%*.0f%%", widths[use],
                   100 * trial->pace.times.seconds[use] / trial->pace.seconds);
        putchar('\n');
    }
    fputs("* the recipe's own setup", stdout);
    if (scaling->own->setup.threads > 1)
        printf("; every device has %d threads", scaling->own->setup.threads);
    putchar('\n');
}

static void print_thread_trials(const Scaling *scaling)
{
    if (scaling->thread_trial_count)
        puts("\ndevices x threads   samples/s  over one core  efficiency");
    for (int i = 0; i < scaling->thread_trial_count; i++) {
        const Measured *trial = &scaling->thread_trials[i];
        double speedup = scaling_core_speedup(scaling, trial);
        printf("%7d x %-7d  %10s  %13.2f  %9.0f%%\n", trial->setup.devices, trial->setup.threads,
               rate_text(rate_of(trial)).text, speedup, 100 * speedup / cores_of(trial));
    }
}

static void print_projections(const Answer *answer)
{
    printf("\nA projection, not a measurement: from one device's times, with %d devices to a host, "
           "and links of\n%g GB/s within a host and %g GB/s between hosts%s.\n",
           HOST_DEVICES, answer->links.within_host, answer->links.between_hosts,
           answer->links.given ? "" : " (assumed; give yours with --link)");
    puts("devices  batch.global   samples/s  speed-up  efficiency  comm.");
    for (const Projection *row = answer->projections; row < answer->projections + PROJECTIONS;
         row++)
        printf("%7d  %12s  %10s  %8.1f  %9.0f%%  %4.0f%%\n", row->devices,
               count_text(row->global).text, rate_text(row->samples_per_second).text, row->speedup,
               100 * row->speedup / row->devices, 100 * row->communication);
    if (answer->projections[PROJECTIONS - 1].global > answer->prober.own.global)
        puts("A batch above the recipe's changes the result, and may score worse.");
}

static bool save(Answer *answer, Error *err)
{
    Folder *folder = &answer->folder;
    const char *page = folder_file(&folder->arena, folder->path, FILE_REPORT);
    if (!folder_write_json(folder, FILE_SCALE, describe(answer), err) ||
        !report_write(page, &folder->path, 1, err))
        return folder_explain(folder, err);
    fprintf(stderr, "report   %s\n", folder_file_name(folder, FILE_REPORT).text);
    return true;
}

static bool work(Answer *answer, const Arguments *arguments, Error *err)
{
    Job *job = &answer->prober.job;
    const char *out = arguments->option[OPTION_OUT];
    if (!links_read(&answer->links, arguments->option[OPTION_LINK], err) ||
        !prober_open(&answer->prober, arguments, err))
        return false;
    if (out && !folder_open(&answer->folder, out, false, err))
        return false;
    if (!scaling_measure(&answer->scaling, &answer->prober, err))
        return false;
    const Diagnosis *diagnosis = &answer->diagnosis;
    answer->diagnosis = diagnose(&job->arena, &answer->scaling, job);
    project(answer->projections, &answer->scaling, job, answer->links);
    if (arguments->option[OPTION_JSON]) {
        output_json(describe(answer));
    } else {
        print_trials(&answer->scaling);
        print_thread_trials(&answer->scaling);
        print_projections(answer);
        printf("\nlimit    %s: %s\nadvice   %s\n", limit_names[diagnosis->limit],
               diagnosis->finding, diagnosis->advice);
    }
    return !out || save(answer, err);
}

static int perform(const Arguments *arguments)
{
    Answer answer = {.prober.seconds = 1};
    Error err;
    bool answered = work(&answer, arguments, &err);
    folder_close(&answer.folder);
    prober_close(&answer.prober);
    return answered ? STATUS_DONE : trials_fail(&err);
}

const Command scale_command = {
    .name = "scale",
    .usage = "RECIPE [KEY=VALUE...] [--seconds S] [--link GB/S[,GB/S]] [--out DIR] [--json]",
    .summary = "Measures speed over devices, threads, modes and workers, and names what limits it.",
    .details = "It tries from one device up to parallel.devices, with the recipe's batch and\n"
               "threads. On CPUs it also tries one device on ever more threads.\n\n"
               "  --seconds S   of steps in each trial; by default, 1\n"
               "  --link A,B    GB/s within a host and between hosts, for the projection\n"
               "  --out DIR     also write scale.json and report.html into a new folder\n"
               "  --json        print the answer as JSON\n",
    .subject = "a recipe",
    .takes_overrides = true,
    .options =
        {[OPTION_SECONDS] = true, [OPTION_LINK] = true, [OPTION_OUT] = true, [OPTION_JSON] = true},
    .perform = perform,
};

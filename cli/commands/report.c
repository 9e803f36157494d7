#include "cli/report/report.h"
#include "cli/commands/command.h"
#include "cli/report/events.h"
#include "cli/run/folder.h"
#include "cli/sweep/results.h"

#include <libgen.h>
#include <strings.h>
#include <sys/stat.h>

enum { MOST_FOLDERS = 2000 };

static void warn(const Error *err)
{
    fprintf(stderr, "warning: %s\n", err->message);
}

static bool check_folder(const char *path, Error *err)
{
    if (folder_holds_sweep(path) || folder_has(path, FILE_SCALE) || folder_check_run(path, err))
        return true;
    if (!folder_has(path, FILE_RECIPE))
        error_append(err, "name the folders of runs, of a sweep or of `scale --out`");
    return false;
}

/* Refuses to overwrite anything but a web page, so that a typo in --out destroys nothing. */
static bool check_page(const char *page, Error *err)
{
    static const char opening[] = "<!doctype html";
    struct stat status;
    if (stat(page, &status) != 0)
        return true;
    ScopedFile file = {0};
    if (!file_map(&file, page, err))
        return fail_remedy(err, "give --out a file such as " FILE_REPORT);
    size_t length = sizeof opening - 1;
    bool is_page = !file.size || (file.size >= length &&
                                  strncasecmp((const char *)file.bytes, opening, length) == 0);
    return is_page ||
           refuse(err, "%s is not a web page, so it is kept; choose another --out", page);
}

/* The page is worth having even of folders that cannot be written to. */
static void update_folder(const char *path)
{
    Error err;
    if (folder_holds_sweep(path) ? !sweep_collect(path, &err)
                                 : folder_holds_run(path) && !events_supply(path, &err))
        warn(&err);
}

static bool report(Arena *arena, const Arguments *arguments, Error *err)
{
    int count = arguments->override_count + 1;
    if (count > MOST_FOLDERS)
        return refuse(err,
                      "%d folders are more than the limit of %d; name a sweep's own folder, "
                      "not its trials",
                      count, MOST_FOLDERS);
    const char **folders = ARENA_NEW(arena, const char *, count);
    for (int i = 0; i < count; i++) {
        folders[i] = i ? arguments->overrides[i - 1] : arguments->subject;
        if (!check_folder(folders[i], err))
            return false;
    }
    const char *page = arguments->option[OPTION_OUT];
    if (!page)
        page = count == 1 ? folder_file(arena, folders[0], FILE_REPORT) : FILE_REPORT;
    if (!check_page(page, err) || !folder_make(dirname(arena_format(arena, "%s", page)), err))
        return false;
    for (int i = 0; i < count; i++)
        update_folder(folders[i]);
    if (!report_write(page, folders, count, err)) {
        if (err->kind == ERROR_RUN)
            error_append(err, "choose another place with --out");
        return false;
    }
    printf("wrote %s\n", page);
    return true;
}

const Command report_command = {
    .name = "report",
    .usage = "DIR... [--out FILE]",
    .summary = "Writes one HTML page about a run, several runs, a sweep or a `scale` folder.",
    .details =
        "The page needs no network. Runs and sweeps may still be going on. A sweep's results.csv\n"
        "is brought up to date, and a run without an event file for TensorBoard gets one.\n\n"
        "  --out FILE   by default, report.html in the folder, or for several in this one\n",
    .subject = "a folder",
    .takes_files = true,
    .options = {[OPTION_OUT] = true},
    .act = report,
};

#include "cli/report/report.h"

#include "cli/report/events.h"
#include "cli/report/sections.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

static const unsigned char style[] = {
#include "style.css.inc"
};

const char *folder_title(Page *page, const char *path)
{
    char resolved[PATH_MAX];
    const char *name = realpath(path, resolved) ? strrchr(resolved, '/') : NULL;
    return escaped(page, name && name[1] ? name + 1 : path);
}

/* The policy lets nothing run or load, whatever a name in the page may hold. */
static void begin_page(Page *page, const char *const *folders, int count)
{
    page_print(page,
               "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n"
               "<meta name=viewport content='width=device-width, initial-scale=1'>\n"
               "<meta http-equiv=Content-Security-Policy "
               "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
               "<title>%s%s · Lockstep</title>\n<style>\n%.*s</style>\n<main>\n",
               folder_title(page, folders[0]), count > 1 ? " and others" : "", (int)sizeof style,
               (const char *)style);
}

/* Each sweep and `scale` folder has an account of its own, and the runs share one. */
static bool show_folders(Page *page, const char *const *folders, int count, Error *err)
{
    const char **runs = ARENA_NEW(&page->arena, const char *, count);
    int run_count = 0;
    for (int i = 0; i < count; i++) {
        bool shown = true;
        bool is_run = folder_has(folders[i], FILE_RECIPE);
        if (!is_run && folder_holds_sweep(folders[i]))
            shown = show_sweep(page, folders[i], err);
        else if (!is_run && folder_has(folders[i], FILE_SCALE))
            shown = show_scale(page, folders[i], err);
        else
            runs[run_count++] = folders[i];
        if (!shown)
            return false;
    }
    return !run_count || show_runs(page, runs, run_count, err);
}

bool report_write(const char *path, const char *const *folders, int count, Error *err)
{
    char *text = NULL;
    size_t size = 0;
    Page page = {.out = open_memstream(&text, &size)};
    if (!page.out)
        return fail_memory(err, "no memory to write %s", path);
    begin_page(&page, folders, count);
    bool written = show_folders(&page, folders, count, err);
    page_print(&page, "</main>\n</html>\n");
    bool is_whole = !ferror(page.out);
    if ((fclose(page.out) != 0 || !is_whole) && written)
        written = fail_memory(err, "no memory to write %s", path);
    written = written && file_replace(path, (Bytes){text, size}, err);
    free(text);
    arena_free(&page.arena);
    return written;
}

bool report_complete_run(const char *folder, Error *err)
{
    if (folder_has(folder, FILE_REPORT))
        return true;
    return events_rewrite(folder, err) &&
           report_write(folder_path(folder, FILE_REPORT).text, &folder, 1, err);
}

void report_warn(const Folder *folder, Error *err)
{
    folder_explain(folder, err);
    fprintf(stderr, "warning: %s; `lockstep report` tries again\n", err->message);
}

/* The ranked table that a sweep ends with. */
#include "cli/show/output.h"
#include "cli/sweep/results.h"

#include <math.h>
#include <string.h>

enum { MOST_ROWS = 50, WIDEST_COLUMN = 60 };

typedef struct Row {
    const char **cells;
    int count;
} Row;

#define ADD_CELL(arena, row, ...) \
    ARENA_APPEND(arena, (row).cells, (row).count, arena_format(arena, __VA_ARGS__))

static Row heading(Arena *arena, const Ranking *ranking)
{
    const Manifest *manifest = ranking->manifest;
    Row row = {0};
    ADD_CELL(arena, row, "rank");
    for (int i = 0; i < ranking->key_count; i++)
        ADD_CELL(arena, row, "%s", manifest->keys[i]);
    ADD_CELL(arena, row, "%s", manifest->metric);
    if (manifest->repeats > 1) {
        ADD_CELL(arena, row, "spread");
        ADD_CELL(arena, row, "count");
    }
    ADD_CELL(arena, row, "status");
    ADD_CELL(arena, row, "folder");
    return row;
}

static const char *figure_cell(Arena *arena, double figure)
{
    return isfinite(figure) ? arena_format(arena, "%s", figure_text(figure).text) : "-";
}

static Row setting_row(Arena *arena, const Ranking *ranking, int rank)
{
    const Manifest *manifest = ranking->manifest;
    const Setting *setting = &ranking->settings[rank];
    Row row = {0};
    ADD_CELL(arena, row, "%s", setting->scored ? count_text(rank + 1).text : "-");
    for (int i = 0; i < ranking->key_count; i++)
        ADD_CELL(arena, row, "%s", setting->values[i]);
    ADD_CELL(arena, row, "%s", figure_cell(arena, setting->mean));
    if (manifest->repeats > 1) {
        ADD_CELL(arena, row, "%s", figure_cell(arena, setting->spread));
        ADD_CELL(arena, row, "%d", setting->scored);
    }
    if (setting->round >= 0 && setting->round < manifest->rungs && !setting->is_broken)
        ADD_CELL(arena, row, "%s at rung %d", setting->status, setting->round + 1);
    else
        ADD_CELL(arena, row, "%s", setting->status);
    const Entry *first = &manifest->trials[setting->first_trial];
    if (manifest->repeats > 1)
        ADD_CELL(arena, row, "%s to %s", first->name, first[manifest->repeats - 1].name);
    else
        ADD_CELL(arena, row, "%s", first->name);
    return row;
}

static void print_rows(Arena *arena, const Row *rows, int count)
{
    int columns = rows[0].count;
    int64_t *widths = ARENA_NEW(arena, int64_t, columns);
    for (int r = 0; r < count; r++)
        for (int c = 0; c < columns; c++)
            widths[c] =
                smaller(larger(widths[c], (int64_t)strlen(rows[r].cells[c])), WIDEST_COLUMN);
    for (int r = 0; r < count; r++) {
        for (int c = 0; c + 1 < columns; c++)
            output_plain_text(arena_format(arena, "%-*s  ", (int)widths[c], rows[r].cells[c]));
        output_plain_text(rows[r].cells[columns - 1]);
        putchar('\n');
    }
}

void results_print(const Ranking *ranking)
{
    const Manifest *manifest = ranking->manifest;
    ScratchArena arena = {0};
    int shown = (int)smaller(ranking->count, MOST_ROWS);
    Row *rows = ARENA_NEW(&arena, Row, shown + 1);
    rows[0] = heading(&arena, ranking);
    for (int i = 0; i < shown; i++)
        rows[i + 1] = setting_row(&arena, ranking, i);
    print_rows(&arena, rows, shown + 1);
    if (shown < ranking->count)
        printf("and %s more\n", count_text(ranking->count - shown).text);
    if (strcmp(manifest->metric, METRIC_TRAIN_LOSS) == 0)
        puts("There is no data.valid, so this ranks the training loss of each trial's last tenth, "
             "which rewards overfitting.");
    printf("\nresults  %s\n", folder_file_name(&manifest->folder, FILE_RESULTS).text);
    int best = results_best_trial(ranking);
    if (best >= 0)
        printf("best     %s, from %s\n", folder_file_name(&manifest->folder, FILE_BEST_RECIPE).text,
               manifest_label(&arena, manifest, best));
}

/* The settings that differ among runs, those that affect the result first. */
#include "cli/report/sections.h"

#include <string.h>

/* Adds what the summaries record under `key`, if that differs. */
static void add_fact(Differences *list, Arena *arena, const Runs *runs, const char *section,
                     const char *key, const char *name)
{
    Difference fact = {name, ARENA_NEW(arena, const char *, runs->count), EFFECT_DIRECT};
    const char *known = NULL;
    bool differs = false;
    for (int i = 0; i < runs->count; i++) {
        const json_t *summary = runs->runs[i].record.summary;
        const char *value =
            json_text_at(section ? json_object_get(summary, section) : summary, key);
        fact.values[i] = value ? value : "unknown";
        differs = differs || (known && value && strcmp(known, value) != 0);
        known = value ? value : known;
    }
    if (differs)
        ARENA_APPEND(arena, list->keys, list->count, fact);
}

static const char *heading(Page *page, const Differences *list, const Runs *runs, bool of_key,
                           int index)
{
    return escaped(page, of_key ? list->keys[index].key : runs->runs[index].name);
}

/* Whichever there are more of, keys or runs, go down the page. */
static void show_table(Page *page, const char *title, const Differences *list, const Runs *runs)
{
    figure_begin(page, title, list->count ? NULL : "none");
    bool keys_down = list->count >= runs->count;
    int rows = keys_down ? list->count : runs->count;
    int columns = keys_down ? runs->count : list->count;
    if (list->count) {
        page_print(page, "<div class=scroll><table class=settings><tr><td>");
        for (int column = 0; column < columns; column++)
            page_print(page, "<th>%s", heading(page, list, runs, !keys_down, column));
        for (int row = 0; row < rows; row++) {
            page_print(page, "\n<tr><th>%s", heading(page, list, runs, keys_down, row));
            for (int column = 0; column < columns; column++) {
                const char *value =
                    keys_down ? list->keys[row].values[column] : list->keys[column].values[row];
                page_print(page, "<td>%s", value ? escaped(page, value) : "<i>not set</i>");
            }
        }
        page_print(page, "</table></div>");
    }
    figure_end(page);
}

void show_differences(Page *page, const Runs *runs)
{
    if (runs->count < 2)
        return;
    ScratchArena arena = {0};
    const Record **records = ARENA_NEW(&arena, const Record *, runs->count);
    for (int i = 0; i < runs->count; i++)
        records[i] = &runs->runs[i].record;
    Differences all = records_compare(&arena, records, runs->count);
    Differences affecting = {0};
    Differences neutral = {0};
    for (int i = 0; i < all.count; i++) {
        Differences *list = all.keys[i].effect == EFFECT_DIRECT ? &affecting : &neutral;
        ARENA_APPEND(&arena, list->keys, list->count, all.keys[i]);
    }
    add_fact(&affecting, &arena, runs, NULL, "data_fingerprint", "the data");
    add_fact(&affecting, &arena, runs, NULL, "start_weights", "the starting weights");
    add_fact(&affecting, &arena, runs, "hardware", "device", "the device");
    add_fact(&affecting, &arena, runs, "versions", "libraries", "the libraries");
    add_fact(&affecting, &arena, runs, "versions", "engines", "cuDNN's engines");
    add_fact(&affecting, &arena, runs, "versions", "build", "the build");
    page_section(page, "Settings that differ", NULL);
    page_print(page, "<div class='grid wide'>");
    show_table(page, "Those that affect the result", &affecting, runs);
    show_table(page, "Those that do not", &neutral, runs);
    page_print(page, "</div>");
    page_section_end(page);
}

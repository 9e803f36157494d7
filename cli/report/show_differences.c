/* The settings that differ among runs, those that bear on the result first. */
#include "cli/recipe/difference.h"
#include "cli/report/sections.h"

#include <string.h>

/* Whether the runs that give this fingerprint agree on it; false if any gives none. */
static bool share_fingerprint(const Runs *runs, const char *key)
{
    const char *first = string_of(runs->runs[0].record.summary, key);
    for (int i = 0; i < runs->count; i++) {
        const char *other = string_of(runs->runs[i].record.summary, key);
        if (!first || !other || strcmp(first, other) != 0)
            return false;
    }
    return true;
}

/* Another path is harmless only once a fingerprint shows that it led to the same. */
static bool bears(const Difference *difference, const Runs *runs)
{
    if (difference->bearing != BEARING_BY_CONTENT)
        return difference->bearing == BEARING_DIRECT;
    bool is_data = strncmp(difference->key, "data.", strlen("data.")) == 0;
    return !share_fingerprint(runs, is_data ? "data_fingerprint" : "start_weights");
}

/* Adds what the summaries record under `key`, if that differs. */
static void add_fact(Differences *list, Arena *arena, const Runs *runs, const char *section,
                     const char *key, const char *name)
{
    Difference fact = {name, ARENA_NEW(arena, const char *, runs->count), BEARING_DIRECT};
    const char *known = NULL;
    bool differs = false;
    for (int i = 0; i < runs->count; i++) {
        const json_t *summary = runs->runs[i].record.summary;
        const char *value = string_of(section ? json_object_get(summary, section) : summary, key);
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
    Arena arena = {0};
    const void **recipes = ARENA_NEW(&arena, const void *, runs->count);
    for (int i = 0; i < runs->count; i++)
        recipes[i] = &runs->runs[i].record.recipe;
    Differences all = difference_list(&arena, &recipe_section, recipes, runs->count);
    Differences bearing = {0};
    Differences harmless = {0};
    for (int i = 0; i < all.count; i++) {
        Differences *list = bears(&all.keys[i], runs) ? &bearing : &harmless;
        ARENA_APPEND(&arena, list->keys, list->count, all.keys[i]);
    }
    add_fact(&bearing, &arena, runs, NULL, "data_fingerprint", "the data");
    add_fact(&bearing, &arena, runs, NULL, "start_weights", "the starting weights");
    add_fact(&bearing, &arena, runs, "hardware", "device", "the device");
    add_fact(&bearing, &arena, runs, "versions", "libraries", "the libraries");
    add_fact(&bearing, &arena, runs, "versions", "engines", "cuDNN's engines");
    add_fact(&bearing, &arena, runs, "versions", "build", "the build");
    page_section(page, "Settings that differ", NULL);
    page_print(page, "<div class='grid wide'>");
    show_table(page, "Those that bear on the result", &bearing, runs);
    show_table(page, "Those that do not", &harmless, runs);
    page_print(page, "</div>");
    page_section_end(page);
    arena_free(&arena);
}

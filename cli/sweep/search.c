#include "cli/sweep/search.h"

#include "cli/recipe/merge.h"
#include "cli/recipe/recipe.h"
#include "cli/sweep/draw.h"

#include <string.h>

/* The length of the first value: up to a comma outside brackets and quotes. As in YAML, a quote
 * opens only where a value may begin. */
static size_t value_length(const char *text)
{
    int depth = 0;
    char quote = 0;
    char previous = ',';
    size_t at = 0;
    for (; text[at] && (text[at] != ',' || depth > 0 || quote); at++) {
        char letter = text[at];
        bool is_escape = quote == '"' ? letter == '\\' : letter == quote && text[at + 1] == quote;
        if (quote && is_escape && text[at + 1])
            at++;
        else if (quote && letter == quote)
            quote = 0;
        else if (!quote && strchr("\"'", letter) && strchr(",[{:", previous))
            quote = letter;
        else if (!quote)
            depth += (strchr("[{", letter) != NULL) - (strchr("]}", letter) != NULL);
        if (letter != ' ')
            previous = letter;
    }
    return at;
}

static bool read_values(SweepAxis *axis, const char *text, Arena *arena, Error *err)
{
    Item *list = item_new(arena, ITEM_LIST);
    for (const char *end = text + strlen(text); text <= end; text += value_length(text) + 1) {
        const char *one = arena_format(arena, "%.*s", (int)value_length(text), text);
        Item *value;
        if (!one[strspn(one, " ")])
            return position_refuse(err, axis->place, axis->key,
                                   "a value is missing beside a comma; leave out spaces, and write "
                                   "null for the key's default");
        if (!document_parse_value(&value, arena, one, axis->place, axis->key, err))
            return false;
        item_append(arena, list, value);
    }
    axis->values = list->values;
    axis->count = list->count;
    return true;
}

static const char *key_of(Arena *arena, const char *word)
{
    return arena_format(arena, "%.*s", (int)strcspn(word, "="), word);
}

static bool starts_with_key(const char *word, const char *key)
{
    return strncmp(word, key, strlen(key)) == 0 && strchr(".=", word[strlen(key)]);
}

static bool lists_values(const char *word)
{
    const char *equals = strchr(word, '=');
    return equals && equals[1 + value_length(equals + 1)] && !starts_with_key(word, SWEEP_KEY);
}

bool search_is_listed(const Arguments *arguments)
{
    for (int i = 0; i < arguments->override_count; i++)
        if (lists_values(arguments->overrides[i]))
            return true;
    return false;
}

/* The last word about a key counts: one value takes it out of the sweep, and several are
 * its own. */
static bool take_word(Search *search, const char *word, SourcePosition place, Error *err)
{
    SweepAxes *grid = &search->settings.grid;
    SweepAxis axis = {key_of(&search->arena, word), .place = place};
    axes_remove(&search->settings.random, axis.key);
    axes_remove(grid, axis.key);
    if (!lists_values(word))
        return true;
    if (grid->count == SWEEP_MAX_KEYS)
        return position_refuse(err, place, NULL, "more swept keys than the limit of %d",
                               SWEEP_MAX_KEYS);
    if (!read_values(&axis, strchr(word, '=') + 1, &search->arena, err))
        return false;
    grid->keys[grid->count++] = axis;
    return true;
}

static bool read_words(Search *search, const Arguments *arguments, Error *err)
{
    Arena *arena = &search->arena;
    const char **plain = ARENA_NEW(arena, const char *, arguments->override_count);
    int plain_count = 0;
    for (int i = 0; i < arguments->override_count; i++)
        if (!lists_values(arguments->overrides[i]))
            plain[plain_count++] = arguments->overrides[i];
    Item *base;
    Item *section;
    SourcePosition place;
    if (!recipe_load_sweep(&base, &section, arena, arguments->subject, plain, plain_count, err) ||
        !sweep_settings_read(&search->settings, section, arena, err) ||
        !recipe_override_place(&place, arena, err))
        return false;
    search->base = base;
    search->layer = place.layer + plain_count;
    SweepAxes stated = search->settings.grid;
    search->settings.grid.keys = ARENA_NEW(arena, SweepAxis, SWEEP_MAX_KEYS);
    for (int i = 0; i < stated.count; i++)
        search->settings.grid.keys[i] = stated.keys[i];
    for (int i = 0; i < arguments->override_count; i++)
        if (!take_word(search, arguments->overrides[i], place, err))
            return false;
    return true;
}

/* A luckier seed is no better setting, and scores on different splits compare only in the mean. */
static const char *const seed_keys[] = {"data.split_seed", "data.fold", "seed"};

static bool check_random(Search *search, Error *err)
{
    SweepSettings *settings = &search->settings;
    for (int i = 0; i < settings->random.count; i++) {
        SweepAxis *axis = &settings->random.keys[i];
        for (int k = 0; k < COUNT_OF(seed_keys); k++)
            if (strcmp(axis->key, seed_keys[k]) == 0)
                return position_refuse(err, axis->place,
                                       arena_format(&search->arena, "sweep.random.%s", axis->key),
                                       "seeds are repeats; list them under sweep.grid");
        if (axes_find(&settings->grid, axis->key))
            return position_refuse(err, axis->place, "sweep.random",
                                   "%s is in sweep.grid too; remove one", axis->key);
        if (!draw_prepare(axis, err))
            return false;
    }
    if (settings->random.count)
        return settings->draws || settings_refuse(err, &settings->origin, "draws",
                                                  "sweep.random needs this: how many to draw");
    if (settings->draws && !settings_given(&settings->origin, "random"))
        return settings_refuse(err, &settings->origin, "draws",
                               "there is nothing to draw; give ranges under sweep.random");
    settings->draws = 1;
    return true;
}

static bool count_trials(Search *search, Error *err)
{
    SweepAxes *grid = &search->settings.grid;
    const SweepAxes *random = &search->settings.random;
    search->repeats = 1;
    for (int i = 0; i < COUNT_OF(seed_keys); i++) {
        if (!axes_find(grid, seed_keys[i]))
            continue;
        SweepAxis seeds = *axes_find(grid, seed_keys[i]);
        axes_remove(grid, seed_keys[i]);
        grid->keys[grid->count++] = seeds;
        search->repeats *= seeds.count;
    }
    for (int i = 0; i < random->count; i++)
        ARENA_APPEND(&search->arena, search->keys, search->key_count, random->keys[i].key);
    double trials = (double)search->settings.draws;
    for (int i = 0; i < grid->count; i++) {
        ARENA_APPEND(&search->arena, search->keys, search->key_count, grid->keys[i].key);
        trials *= search->is_zipped && i ? 1 : grid->keys[i].count;
    }
    if (!search->key_count)
        return refuse(err, "there is nothing to sweep; give a key several values, as in "
                           "lr.base=0.01,0.1, or add a sweep section to the recipe");
    if (trials > SWEEP_MAX_TRIALS)
        return refuse(err,
                      "the sweep has %.6g trials, and the limit is %s; list fewer values, or draw "
                      "some with sweep.random",
                      trials, count_text(SWEEP_MAX_TRIALS).text);
    search->trial_count = (int)trials;
    return true;
}

static bool count_rungs(Search *search, Error *err)
{
    const Halving *halving = &search->settings.halving;
    int settings = search->trial_count / search->repeats;
    if (!halving->factor)
        return true;
    int most = 0;
    for (int64_t left = settings; left > 1; left = divide_up(left, halving->factor))
        most++;
    if (halving->rungs > most)
        return settings_refuse(err, &halving->origin, "rungs",
                               "after %s, only one of the %s is left; use at most %d",
                               counted(most, "rung").text, counted(settings, "setting").text, most);
    search->rungs = (int)halving->rungs;
    if (halving->rungs != SETTING_AUTO)
        return true;
    search->rungs = 0;
    for (int64_t left = settings; left >= halving->factor; left /= halving->factor)
        search->rungs++;
    search->rungs = (int)smaller(larger(search->rungs, 1), most);
    return true;
}

bool search_read(Search *search, const Arguments *arguments, Error *err)
{
    return read_words(search, arguments, err) && check_random(search, err) &&
           count_trials(search, err) && count_rungs(search, err);
}

void search_free(Search *search)
{
    arena_free(&search->arena);
}

const Item **search_values(Arena *arena, const Search *search, int trial)
{
    const SweepAxes *grid = &search->settings.grid;
    const SweepAxes *random = &search->settings.random;
    const Item **values = ARENA_NEW(arena, const Item *, search->key_count);
    for (int i = grid->count - 1; i >= 0; i--) {
        values[random->count + i] = grid->keys[i].values[trial % grid->keys[i].count];
        trial /= search->is_zipped ? 1 : grid->keys[i].count;
    }
    for (int i = 0; i < random->count; i++)
        values[i] = draw_value(arena, &random->keys[i], search->settings.seed, trial);
    return values;
}

/* A copy that is in `layer` or above. */
static Item *lifted(Arena *arena, const Item *item, int layer)
{
    Item *copy = item_shallow_copy(arena, item);
    copy->place.layer = (int)larger(item->place.layer, layer);
    for (int i = 0; i < item->count; i++) {
        if (item->kind == ITEM_MAP) {
            copy->keys = arena_grow(arena, copy->keys, i, sizeof *copy->keys);
            copy->keys[i] = lifted(arena, item->keys[i], layer);
        }
        item_append(arena, copy, lifted(arena, item->values[i], layer));
    }
    return copy;
}

bool search_document(Item **document, Arena *arena, const Search *search, int trial, Error *err)
{
    const Item **values = search_values(arena, search, trial);
    *document = lifted(arena, search->base, 0);
    for (int i = 0; i < search->key_count; i++)
        if (!merge_value(document, arena, search->keys[i],
                         lifted(arena, values[i], search->layer + i), err))
            return false;
    return true;
}

/* A list of layers, drawn as git draws its history: a row for each layer, and lanes down which
 * their outputs run to those that read them. */
#include "cli/report/sections.h"

#include <string.h>

enum { MOST_ROWS = 500 };
/* In pixels. A letter of the monospaced font is a little narrower. */
enum { ROW = 22, LANE = 16, LETTER = 8 };
enum { NAME, KIND, OUTPUT, PARAMETERS, COLUMN_COUNT };

typedef struct LayerRow {
    const char *cells[COLUMN_COUNT];
    int *inputs; /* earlier rows */
    int input_count;
    int last_reader; /* 0 if it has none */
    int lane;
} LayerRow;

static const char *output_text(Arena *arena, const json_t *dims)
{
    Shape shape = {.rank = (int)smaller((int64_t)json_array_size(dims), MAX_RANK)};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = json_integer_value(json_array_get(dims, i));
    return arena_format(arena, "%s", shape_text(shape).text);
}

static void read_row(LayerRow *rows, int index, const json_t *layer, Arena *arena)
{
    LayerRow *row = &rows[index];
    const char *name = json_text_at(layer, "name"), *kind = json_text_at(layer, "kind");
    int64_t parameters = json_integer_at(layer, "parameters");
    row->cells[NAME] = name ? name : "";
    row->cells[KIND] = kind ? kind : "";
    row->cells[OUTPUT] = output_text(arena, json_member(layer, "output"));
    row->cells[PARAMETERS] =
        parameters ? arena_format(arena, "%s", count_text(parameters).text) : "";
    const json_t *from = json_member(layer, "from");
    for (size_t i = 0; i < json_array_size(from) && i < MOST_ROWS; i++) {
        const char *wanted = json_string_value(json_array_get(from, i));
        int source = index - 1;
        while (wanted && source > 0 && strcmp(rows[source].cells[NAME], wanted) != 0)
            source--;
        ARENA_APPEND(arena, row->inputs, row->input_count, source);
    }
    if (!row->input_count) /* a tied head reads the row before */
        ARENA_APPEND(arena, row->inputs, row->input_count, index - 1);
    for (int i = 0; i < row->input_count; i++)
        rows[row->inputs[i]].last_reader = index;
}

/* A layer stays in the lane of an input that ends with it, or else takes the first that is free.
 * Returns how many lanes there are. */
static int assign_lanes(LayerRow *rows, int count)
{
    int busy_until[MOST_ROWS + 1] = {0};
    int lanes = 0;
    for (int i = 0; i < count; i++) {
        int lane = 0;
        while (lane < lanes && busy_until[lane] != i)
            lane++;
        if (lane == lanes)
            for (lane = 0; busy_until[lane] > i; lane++) {
            }
        rows[i].lane = lane;
        busy_until[lane] = rows[i].last_reader;
        lanes = (int)larger(lanes, lane + 1);
    }
    return lanes;
}

static int lane_x(int lane)
{
    return lane * LANE + LANE / 2;
}

static int row_y(int index)
{
    return index * ROW + ROW / 2;
}

static ShortText lane_class(int lane)
{
    return colour_class(lane % CHART_COLOURS);
}

/* Down the source's lane, and across in the last row. */
static void draw_edge(Page *page, const LayerRow *rows, int source, int target)
{
    int x = lane_x(rows[source].lane), end_x = lane_x(rows[target].lane);
    int middle = row_y(target) - ROW / 2;
    page_print(page, "<path class=%s d='M%d %dV%dC%d %d %d %d %d %d'/>",
               lane_class(rows[source].lane).text, x, row_y(source), row_y(target - 1), x, middle,
               end_x, middle, end_x, row_y(target));
}

static void draw_row(Page *page, const LayerRow *row, int index, const int starts[COLUMN_COUNT + 1])
{
    static const char *const classes[] = {"name", "soft", "soft", "count"};
    page_print(page, "<g><circle class='%s%s' cx=%d cy=%d />", lane_class(row->lane).text,
               *row->cells[PARAMETERS] ? " trained" : "", lane_x(row->lane), row_y(index));
    for (int c = 0; c < COLUMN_COUNT; c++)
        page_print(page, "<text class=%s x=%d y=%d>%s</text>", classes[c],
                   c == PARAMETERS ? starts[c + 1] - LETTER : starts[c], row_y(index),
                   escaped(page, row->cells[c]));
    page_print(page, "</g>\n");
}

static void draw(Page *page, const LayerRow *rows, int count, int lanes)
{
    int starts[COLUMN_COUNT + 1] = {lanes * LANE + LETTER};
    for (int c = 0; c < COLUMN_COUNT; c++) {
        int64_t letters = 0;
        for (int i = 0; i < count; i++)
            letters = larger(letters, (int64_t)strnlen(rows[i].cells[c], 200));
        starts[c + 1] = starts[c] + ((int)letters + 2) * LETTER;
    }
    page_print(page, "<div class=scroll><svg class=layers role=img width=%d height=%d>",
               starts[COLUMN_COUNT], count * ROW);
    for (int i = 0; i < count; i++)
        for (int j = 0; j < rows[i].input_count; j++)
            draw_edge(page, rows, rows[i].inputs[j], i);
    for (int i = 0; i < count; i++)
        draw_row(page, &rows[i], i, starts);
    page_print(page, "</svg></div>");
}

void show_layers(Page *page, const json_t *layers)
{
    int64_t listed = (int64_t)json_array_size(layers);
    if (!listed)
        return;
    int count = 1 + (int)smaller(listed, MOST_ROWS);
    LayerRow *rows = ARENA_NEW(&page->arena, LayerRow, count);
    rows[0] = (LayerRow){.cells = {"input", "", "", ""}};
    for (int i = 1; i < count; i++)
        read_row(rows, i, json_array_get(layers, i - 1), &page->arena);
    int lanes = assign_lanes(rows, count);
    page_print(page, "<details class=card%s><summary>The model</summary>",
               lanes > 1 ? " open" : "");
    page_print(page, "<p class=note>Each layer, its output for one sample, and its parameters.");
    if (listed > MOST_ROWS)
        page_print(page, " These are the first %d of %s.", MOST_ROWS, count_text(listed).text);
    page_print(page, "</p>");
    draw(page, rows, count, lanes);
    page_print(page, "</details>\n");
}

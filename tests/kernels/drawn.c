/* Rows that are drawn from a seed. The CPU's own convolutions and products choose their blocks from
 * the shapes in more ways than a written table can cover. */
#include "base/random.h"
#include "tests/kernels/references/references.h"

/* Of one reference, so that a row takes a few hundredths of a second. */
static const double most_products = 3e6;

typedef struct Dealer {
    uint32_t row;
    uint32_t draws;
} Dealer;

static int32_t between(Dealer *dealer, int32_t least, int32_t most)
{
    RandomWords words = random_words(0, 0, 0, dealer->row, dealer->draws++);
    return least + (int32_t)random_below(words.word[0], most - least + 1);
}

/* Small ones as often as large ones, and half of them multiples of 8, as in real models. */
static int32_t width(Dealer *dealer, int bits)
{
    int32_t any = between(dealer, 1, 1 << between(dealer, 2, bits));
    return between(dealer, 0, 1) ? any : (int32_t)round_up(any, 8);
}

static Case draw_product(Dealer *dealer)
{
    Case row = {.family = matmul_family};
    for (int i = 0; i < 3; i++)
        row.dims[i] = width(dealer, 10);
    int transposed = between(dealer, 0, 2);
    row.matmul = (MatmulParameters){transposed == 1, transposed == 2};
    return row;
}

static Case draw_convolution(Dealer *dealer)
{
    static const int32_t sizes[] = {1, 1, 1, 3, 3, 3, 3, 2, 5, 7};
    Case row = {.family = conv_family, .dims = {between(dealer, 1, 5)}, .groups = 1};
    bool is_square = between(dealer, 0, 4);
    Window *window = &row.window;
    for (int axis = 0; axis < 2; axis++) {
        bool copies = axis && is_square;
        int32_t size = copies ? window->size[0] : sizes[between(dealer, 0, COUNT_OF(sizes) - 1)];
        window->size[axis] = size;
        window->stride[axis] =
            copies ? window->stride[0] : (int32_t)larger(1, between(dealer, -1, 3));
        window->padding[axis] = between(dealer, 0, 3) ? size / 2 : between(dealer, 0, size);
        row.dims[1 + axis] = larger(between(dealer, 1, 1 << between(dealer, 1, 6)),
                                    size - 2 * window->padding[axis]);
    }
    row.dims[3] = width(dealer, 10);
    row.filters = width(dealer, 10);
    if (between(dealer, 0, 3) == 0)
        row.groups = row.filters = (int32_t)row.dims[3];
    return row;
}

static double products(const Case *row)
{
    if (row->family == matmul_family)
        return (double)row->dims[0] * (double)row->dims[1] * (double)row->dims[2];
    Shape y = window_output(case_shape(row), row->window, row->filters);
    return (double)shape_elements(y) * row->window.size[0] * row->window.size[1] *
           (double)row->dims[3] / row->groups;
}

const Case *case_drawn(Arena *arena, uint32_t number)
{
    Dealer dealer = {number, 0};
    Case row;
    do
        row = number % 5 ? draw_convolution(&dealer) : draw_product(&dealer);
    while (products(&row) > most_products || shape_elements(case_shape(&row)) > 100000);
    const Window *window = &row.window;
    row.text =
        arena_format(arena, "drawn %u: %s, %d filters in %d groups, %dx%d by %dx%d from %dx%d",
                     number, shape_text(case_shape(&row)).text, row.filters, row.groups,
                     window->size[0], window->size[1], window->stride[0], window->stride[1],
                     window->padding[0], window->padding[1]);
    return arena_copy(arena, &row, sizeof row);
}

/* Rows that are drawn from a seed. The CPU's own convolutions, products and attention choose their
 * blocks from the shapes in more ways than a written table can cover. */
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
    row.matmul = (MatmulParameters){.transpose_a = transposed == 1, .transpose_b = transposed == 2};
    int addend = between(dealer, 0, 2);
    row.biased = addend == 1;
    row.residual = addend == 2;
    row.widened = between(dealer, 0, 1);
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
    else if (between(dealer, 0, 5) == 0)
        row.groups = between(dealer, 2, 4);
    row.dims[3] = round_up(row.dims[3], row.groups);
    row.filters = (int32_t)round_up(row.filters, row.groups);
    return row;
}

static Case draw_dilated(Dealer *dealer)
{
    Case row = draw_convolution(dealer);
    if (between(dealer, 0, 3) == 0) { /* groups of 4 or 8 channels */
        row.dims[3] = row.filters = 16 * between(dealer, 1, 4);
        row.groups = row.filters / (4 * between(dealer, 1, 2));
    }
    for (int axis = 0; axis < 2; axis++) {
        row.dilation[axis] = between(dealer, 1, 4);
        row.window.stride[axis] = between(dealer, 1, 4);
        row.window.padding[axis] *= between(dealer, 1, row.dilation[axis]);
        int32_t size = case_dilated_window(&row).size[axis];
        row.dims[1 + axis] = larger(row.dims[1 + axis], size - 2 * row.window.padding[axis]);
    }
    return row;
}

/* The moments have `groups` of samples, each of two values or more. */
static Case draw_norm_conv(Dealer *dealer)
{
    static const Activation clamps[] = {ACTIVATION_NONE, ACTIVATION_RELU, ACTIVATION_RELU6};
    Case row = draw_convolution(dealer);
    row.family = norm_conv_family;
    if (row.dims[3] > 1 && between(dealer, 0, 1))
        row.filters = 0;
    else
        row.window = (Case){SQUARE(1, 1, 0)}.window;
    /* Where most outputs see only padding, the others are outliers. The variance is summed about
     * one of those, and can err by more than the reference allows. */
    for (int axis = 0; axis < 2; axis++) {
        int32_t size = row.window.size[axis];
        row.window.padding[axis] = (int32_t)smaller(row.window.padding[axis], size / 2);
        row.dims[1 + axis] = larger(row.dims[1 + axis], size - 2 * row.window.padding[axis]);
    }
    row.groups = between(dealer, 1, 2);
    row.dims[0] = row.groups * larger(2, row.dims[0] / row.groups);
    row.normed = between(dealer, 0, 2);
    row.activation = row.normed ? clamps[between(dealer, 0, 2)] : ACTIVATION_NONE;
    row.fixed = row.normed && between(dealer, 0, 3) == 0;
    row.measured = between(dealer, 0, 2);
    row.residual = between(dealer, 0, 2) == 0;
    return row;
}

static Case draw_attention(Dealer *dealer)
{
    Case row = {.family = attention_family, .dims = {between(dealer, 1, 4)}};
    row.dims[1] = width(dealer, 8);
    row.dims[2] = between(dealer, 1, 3);
    row.dims[3] = width(dealer, 7);
    int32_t tokens = between(dealer, 1, 20);
    for (int n = 0; n < row.dims[0]; n++) {
        row.lengths[n] = between(dealer, 0, (int32_t)row.dims[1]);
        tokens += row.lengths[n];
    }
    row.packed = tokens < row.dims[0] * row.dims[1] ? tokens : 0;
    row.fused = between(dealer, 0, 1);
    row.causal = between(dealer, 0, 1);
    row.threshold = between(dealer, 0, 1) * 6554;
    if (!row.fused) {
        row.groups = (int32_t)row.dims[2];
        row.dims[2] *= between(dealer, 1, 3);
    }
    return row;
}

static Case draw_vocabulary_loss(Dealer *dealer)
{
    Case row = {.family = vocabulary_loss_family, .dims = {width(dealer, 10)}};
    row.dims[1] = width(dealer, 9);
    row.vocabulary = width(dealer, 12);
    row.biased = between(dealer, 0, 1);
    row.smoothing = (float)between(dealer, 0, 1) / 8;
    row.ignore_every = between(dealer, 0, 1) * between(dealer, 2, 9);
    return row;
}

/* The references of joined kernels and of transformers' take several products for each of the
 * forward pass. */
static double products(const Case *row)
{
    if (row->family == matmul_family)
        return (double)row->dims[0] * (double)row->dims[1] * (double)row->dims[2];
    if (row->family == attention_family)
        return 4 * (double)shape_elements(case_shape(row)) * (double)row->dims[1];
    if (row->family == vocabulary_loss_family)
        return 4 * (double)row->dims[0] * (double)(row->dims[1] + 16) * row->vocabulary;
    double cells = (double)shape_rows(window_output(case_shape(row), case_dilated_window(row), 1)) *
                   row->window.size[0] * row->window.size[1];
    if (row->family == norm_conv_family)
        return 16 * (cells * (double)row->dims[3] * (row->filters + 1) +
                     8 * (double)shape_elements(case_shape(row)) + 8 * cells * row->filters);
    return cells * row->filters * (double)row->dims[3] / row->groups;
}

static const char *describe(Arena *arena, const Case *row)
{
    if (row->family == attention_family)
        return arena_format(arena, "packed into %d, joined %d, causal %d, threshold %u, %d groups",
                            row->packed, row->fused, row->causal, row->threshold, row->groups);
    if (row->family == vocabulary_loss_family)
        return arena_format(arena, "vocabulary of %d", row->vocabulary);
    const Window *window = &row->window;
    return arena_format(arena, "%d filters in %d groups, %dx%d by %dx%d from %dx%d, dilated %dx%d",
                        row->filters, row->groups, window->size[0], window->size[1],
                        window->stride[0], window->stride[1], window->padding[0],
                        window->padding[1], row->dilation[0], row->dilation[1]);
}

const Case *case_drawn(Arena *arena, uint32_t number)
{
    static Case (*const draws[])(Dealer *) = {
        draw_product, draw_convolution, draw_convolution,     draw_convolution,
        draw_dilated, draw_attention,   draw_vocabulary_loss, draw_norm_conv,
    };
    Dealer dealer = {number, 0};
    Case row;
    do
        row = draws[number % COUNT_OF(draws)](&dealer);
    while (products(&row) > most_products || shape_elements(case_shape(&row)) > 100000);
    row.text = arena_format(arena, "drawn %u: %s, %s", number, shape_text(case_shape(&row)).text,
                            describe(arena, &row));
    return arena_copy(arena, &row, sizeof row);
}

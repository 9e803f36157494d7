/* Applies a list `data.augment` as the loader does, for the benchmark and for comparisons with
 * torchvision. It reads IMAGES raw images from stdin, and writes DRAWS results, taking those images
 * in turn.
 *
 *     augment_images LIST BITS HEIGHT WIDTH CHANNELS IMAGES DRAWS */
#include "data/augment/augment.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LIST = 1, BITS, HEIGHT, WIDTH, CHANNELS, IMAGES, DRAWS, WORDS };

static bool read_list(Variants *list, const char *text, Arena *arena, Error *err)
{
    Item *item;
    return document_parse_value(&item, arena, text, (SourcePosition){.file = "LIST"}, "", err) &&
           field_variants.read(list,
                               &(Field){.type = &field_variants, .variants = augment_sections},
                               item, "", arena, err) &&
           augment_check(*list, false, err);
}

static bool augment(char **words, Workspace *workspace, Error *err)
{
    ScratchArena arena = {0};
    int64_t numbers[WORDS];
    for (int i = BITS; i < WORDS; i++)
        numbers[i] = strtoll(words[i], NULL, 10);
    DataType type = numbers[BITS] == 16 ? TYPE_U16 : TYPE_U8;
    SampleFormat format = {.shape =
                               SHAPE(type, numbers[HEIGHT], numbers[WIDTH], numbers[CHANNELS])};
    Variants list;
    if (!read_list(&list, words[LIST], &arena, err))
        return false;
    size_t bytes = shape_bytes(format.shape);
    uint8_t *images = arena_allocate(&arena, numbers[IMAGES] * bytes);
    uint8_t *slot = arena_allocate(&arena, bytes);
    if (fread(images, bytes, numbers[IMAGES], stdin) != (size_t)numbers[IMAGES])
        return fail(err, "stdin has too few images");
    for (uint32_t draw = 0; draw < numbers[DRAWS]; draw++) {
        memcpy(slot, images + draw % numbers[IMAGES] * bytes, bytes);
        if (!augment_image(slot, &format, list, (Rng){.place = draw}, workspace, err))
            return false;
        fwrite(slot, bytes, 1, stdout);
    }
    return true;
}

int main(int count, char **words)
{
    Workspace workspace = {0};
    Error err;
    bool done = count == WORDS ? augment(words, &workspace, &err)
                               : refuse(&err, "it takes %d arguments", WORDS - 1);
    workspace_release(&workspace);
    if (!done)
        fprintf(stderr, "augment_images: %s\n", err.message);
    return !done;
}

#include "kernels/cpu/conv/patches.h"

static PatchAxis patch_axis_of(const ConvLoop *loop, int axis)
{
    ConvAxis longest = conv_loop_axis(loop, axis, 0);
    int64_t first = longest.in.first;
    int64_t end = first + 1;
    for (int64_t phase = 0; phase < conv_loop_phases(loop, axis); phase++) {
        ConvAxis other = conv_loop_axis(loop, axis, phase);
        if (other.taps == 0)
            continue;
        first = smaller(first, other.in.first);
        end = larger(end, other.in.first + conv_axis_span(&other));
    }
    return (PatchAxis){longest.outputs, first, end - first, longest.in.step,
                       smaller(longest.in.step, end - first)};
}

Patches patches_new(const Call *call, Pairing pairing, int64_t pixels)
{
    Patches patches = {.loop = conv_loop_of(call), .pairing = pairing};
    const Image *in = &patches.loop.in;
    const PatchAxis down = patches.down = patch_axis_of(&patches.loop, 0);
    const PatchAxis across = patches.across = patch_axis_of(&patches.loop, 1);
    int64_t together = pairing == PAIRED_SAMPLES ? 2 : 1;
    int64_t copies =
        even_share(divide_up(in->samples, together), pixels / (down.outputs * across.outputs));
    patches.samples = copies * together;
    patches.lines = even_share(down.outputs, pixels / across.outputs);
    patches.regions =
        divide_up(in->samples, patches.samples) * divide_up(down.outputs, patches.lines);
    patches.pixels = copies * patches.lines * across.outputs;

    int64_t words = packed_depth(in->channels, pairing == PAIRED_CHANNELS);
    patches.copy = (Image){NULL, copies, (patches.lines - 1) * down.step + down.size,
                           (across.outputs - 1) * across.step + across.size,
                           words % (4 * LINE_FLOATS) ? words : odd_lines(words)};
    return patches;
}

void patches_take_scratch(Patches *patches, Scratch *scratch)
{
    int64_t floats = image_floats(&patches->copy) + LANES;
    patches->copy.data = SCRATCH_NEW(scratch, float, floats);
    patches->pixel_offsets = SCRATCH_NEW(scratch, int32_t, patches->pixels);
    if (!scratch->base)
        return;
    memset(patches->copy.data, 0, floats * sizeof(float));
    patches_locate(patches, patches->lines, patches->across.outputs);
}

PatchRegion patches_region(const Patches *patches, int64_t index)
{
    int64_t per_sample = divide_up(patches->down.outputs, patches->lines);
    int64_t sample = index / per_sample * patches->samples;
    int64_t line = index % per_sample * patches->lines;
    return (PatchRegion){{sample, smaller(patches->samples, patches->loop.in.samples - sample)},
                         {line, smaller(patches->lines, patches->down.outputs - line)}};
}

INLINE Vector load_paired(TypedPointer from, int64_t at, int64_t partner, int64_t remaining)
{
    from.bf16 = true;
    return partner ? pairs_load_strided(from, at, partner, remaining)
                   : pairs_of(typed_load(from, at, remaining), vector_of(0));
}

void pack_pixels(Matrix to, MatrixView from, int64_t pixels, int64_t channels, Pairing pairing,
                 int64_t partner)
{
    bool along = pairing == PAIRED_CHANNELS;
    if (from.stride == channels && to.stride * (along ? 2 : 1) == channels) {
        channels *= pixels;
        pixels = 1;
    }
    if (!NATIVE_BF16 || pairing != PAIRED_SAMPLES) {
        pack_nk(to, from, channels, pixels, along);
        return;
    }
    for (int64_t i = 0; i < pixels; i++, to.data += to.stride) {
        int64_t at = i * from.stride;
        int64_t c = 0;
        for (; c + LANES <= channels; c += LANES)
            vector_store(to.data + c, load_paired(from.pointer, at + c, partner, LANES), LANES);
        if (c < channels)
            vector_store(to.data + c, load_paired(from.pointer, at + c, partner, channels - c),
                         LANES);
    }
}

/* Leaves the padding at both ends of the row as it is, which is zeros. */
static void copy_row(const Patches *patches, float *to, int64_t sample, int64_t row)
{
    const Image *in = &patches->loop.in;
    const PatchAxis across = patches->across;
    const int64_t words = patches->copy.channels;
    const MatrixView from = {
        typed_from((TypedPointer){in->data, patches->loop.bf16}, image_offset(in, sample, row, 0)),
        in->channels};
    int64_t partner = sample + 1 < in->samples ? image_offset(in, 1, 0, 0) : 0;
    bool gaps = across.step < across.stride;
    int64_t run = gaps ? across.size : patches->copy.width;
    for (int64_t i = 0; i < (gaps ? across.outputs : 1); i++) {
        int64_t start = across.first + i * across.stride;
        int64_t first = larger(start, 0);
        int64_t count = smaller(start + run, in->width) - first;
        if (count > 0)
            pack_pixels((Matrix){to + (i * run + first - start) * words, words},
                        view_from(from, first, 0), count, in->channels, patches->pairing, partner);
    }
}

void patches_copy(const Patches *patches, int64_t index)
{
    const PatchRegion region = patches_region(patches, index);
    const Image *copy = &patches->copy;
    const PatchAxis down = patches->down;
    int64_t together = patches->samples / copy->samples;
    for (int64_t n = 0; n * together < region.samples.count; n++) {
        int64_t start = down.first + region.lines.first * down.stride;
        for (int64_t i = 0, within = 0; i < copy->height; i++) {
            int64_t row = start + within;
            bool inside = row >= 0 && row < patches->loop.in.height;
            float *to = image_pixel(copy, n, i, 0);
            if (inside)
                copy_row(patches, to, region.samples.first + n * together, row);
            else
                memset(to, 0, copy->width * copy->channels * sizeof(float));
            if (++within == down.step) {
                within = 0;
                start += down.stride;
            }
        }
    }
}

void patches_locate(const Patches *patches, int64_t lines, int64_t columns)
{
    const Image copy = patches->copy;
    int32_t *offset = patches->pixel_offsets;
    for (int64_t n = 0; n < copy.samples; n++)
        for (int64_t p = 0; p < lines; p++)
            for (int64_t q = 0; q < columns; q++)
                *offset++ = (int32_t)image_offset(&copy, n, p * patches->down.step,
                                                  q * patches->across.step);
}

Prefetch patches_prefetch(const Patches *patches, int64_t index)
{
    const Image *image = &patches->loop.in;
    if (index >= patches->regions)
        return (Prefetch){0};
    PatchRegion region = patches_region(patches, index);
    int64_t first = region.lines.first * image->height / patches->down.outputs;
    int64_t end = (region.lines.first + region.lines.count) * image->height / patches->down.outputs;
    int64_t at = image_offset(image, region.samples.first, first, 0);
    return prefetch_of(typed_from((TypedPointer){image->data, patches->loop.bf16}, at),
                       image_offset(image, 1, 0, 0), region.samples.count,
                       image_offset(image, 0, end - first, 0), 0);
}

/* Frequencies and angles are rounded to fp32 where transformers rounds them. That moves a late
 * position's angle by far more than a cosine's last bit, and pretrained weights have learned those
 * angles. */
#include "model/rotary_table.h"

#include "base/portable_math.h"

static float scaled_frequency(float frequency, const Llama3Scaling *scaling)
{
    double length = (double)scaling->original_max_position_embeddings;
    double low = scaling->low_freq_factor, high = scaling->high_freq_factor;
    float factor = (float)scaling->factor;
    float wavelength = 1 / frequency * (float)(2 * M_PI);
    if (wavelength > (float)(length / low))
        return frequency / factor;
    if (wavelength < (float)(length / high))
        return frequency;
    float kept = (1 / wavelength * (float)length - (float)low) / (float)(high - low);
    return (1 - kept) * frequency / factor + kept * frequency;
}

/* In radians for each position. */
static float frequency_of(const Rotary *rotary, int64_t pair)
{
    float exponent = (float)(2 * pair) / (float)rotary->head_size;
    float frequency = 1 / (float)portable_pow((float)rotary->theta, exponent);
    return rotary->scaling.factor > 0 ? scaled_frequency(frequency, &rotary->scaling) : frequency;
}

void rotary_table_fill(float *table, const Rotary *rotary, int64_t positions)
{
    int64_t pairs = rotary->head_size / 2;
    float *frequencies = table; /* row 0 is filled last */
    for (int64_t pair = 0; pair < pairs; pair++)
        frequencies[pair] = frequency_of(rotary, pair);
    for (int64_t position = positions - 1; position >= 0; position--) {
        float *row = table + position * rotary->head_size;
        for (int64_t pair = 0; pair < pairs; pair++) {
            double angle = (float)position * frequencies[pair];
            angle -= 2 * M_PI * floor(angle / (2 * M_PI)); /* into the range of portable_sin */
            row[pair] = (float)portable_cos(angle);
            row[pairs + pair] = (float)portable_sin(angle);
        }
    }
}

Value *builder_rotary_table(Builder *builder, const Rotary *rotary)
{
    Shape shape = SHAPE(TYPE_F32, builder->request->format.text.length, rotary->head_size);
    Value *table = builder_constant(builder, "rotary", NULL, shape_elements(shape));
    if (!table)
        return NULL;
    table->shape = shape;
    if (builder->is_first)
        rotary_table_fill(builder->model->constants + table->offset / sizeof(float), rotary,
                          shape.dims[0]);
    return table;
}

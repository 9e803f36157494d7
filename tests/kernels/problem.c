#include "tests/kernels/problem.h"

#include "base/half.h"
#include "base/random.h"

enum { SPOILED_ELEMENTS = 8, BF16_DIGITS = 8, F16_DIGITS = 11 };

DataType case_type(const Case *row)
{
    return row->precision == BF16 ? TYPE_BF16 : row->precision == FP16 ? TYPE_F16 : TYPE_F32;
}

Shape case_shape(const Case *row)
{
    Shape shape = {.type = case_type(row)};
    for (; shape.rank < MAX_RANK && row->dims[shape.rank]; shape.rank++)
        shape.dims[shape.rank] = row->dims[shape.rank];
    return shape;
}

int32_t case_groups(const Case *row)
{
    return row->groups ? row->groups : 1;
}

Window case_dilated_window(const Case *row)
{
    Window window = row->window;
    for (int axis = 0; axis < 2; axis++)
        if (row->dilation[axis])
            window.size[axis] += (window.size[axis] - 1) * (row->dilation[axis] - 1);
    return window;
}

const Case *case_twin(Arena *arena, const Case *row, Precision precision)
{
    bool is_fused = !backend_has_kernel(&cuda_backend, row->family->kernel);
    if (!row->family->takes_bf16 || row->precision != FP32 || (precision == FP16 && is_fused))
        return NULL;
    Case *twin = arena_copy(arena, row, sizeof *row);
    twin->text = arena_format(arena, "%s, %s", row->text, precision == FP16 ? "FP16" : "BF16");
    twin->precision = precision;
    if (precision == FP16 && row->scale > 0x1p16) /* as large as still fits */
        twin->scale = 0x1p15;
    if (row->type == TYPE_BF16)
        twin->type = case_type(twin);
    return twin;
}

uint32_t draw_word(Problem *problem)
{
    return random_words(0, problem->forward != NULL, 0, 0, problem->draws++).word[0];
}

double draw_unit(Problem *problem)
{
    return random_unit(draw_word(problem));
}

static double draw_plain(Problem *problem)
{
    return (2 * draw_unit(problem) - 1) * sqrt(3);
}

static void spoil(Operand *operand, double value)
{
    for (int i = 0; i < SPOILED_ELEMENTS; i++)
        operand->values[(operand->count - 1) * i / (SPOILED_ELEMENTS - 1)] = value;
}

/* Moves a power of two from a loss's parameters to its input, which leaves the results as they are.
 */
static void scale_loss(Problem *problem, int64_t exponent)
{
    LossParameters parameters = *(const LossParameters *)problem->parameters;
    SET_PARAMETERS(problem, LossParameters, parameters.label_smoothing,
                   ldexpf(parameters.scale, (int)-exponent));
    Operand *input = &problem->in[LOSS_SCALE_INPUT];
    *input = operand_record(problem, SHAPE(TYPE_I64, 1));
    *(int64_t *)input->record = exponent;
    input->unaligned = true;
}

Problem *problem_new(Arena *arena, const Case *row, const Reference *reference)
{
    Problem *problem = ARENA_NEW(arena, Problem, 1);
    *problem = (Problem){.arena = arena, .row = row, .reference = reference};
    if (reference != row->family) {
        Case *unspoiled = arena_copy(arena, row, sizeof *row);
        unspoiled->spoil = 0;
        problem->forward = problem_new(arena, unspoiled, row->family);
    }
    reference->pose(problem);
    if (row->spoil != 0)
        spoil(&problem->in[0], element_stored(row->spoil, problem->in[0].shape.type));
    reference->solve(problem);
    if (row->loss_scale_exponent)
        scale_loss(problem, row->loss_scale_exponent);
    return problem;
}

/* The forward result with in[input] moved along a direction. */
static const double *solve_moved(Problem moved, void (*solve)(Problem *), int input,
                                 const double *direction, double distance)
{
    Operand x = operand_zeros(&moved, moved.in[input].shape);
    for (int64_t i = 0; i < x.count; i++)
        x.values[i] = moved.in[input].values[i] + distance * direction[i];
    moved.in[input] = x;
    for (Operand *out = moved.out; out < moved.out + MAX_OUTPUTS; out++) {
        if (out->values)
            *out = operand_zeros(&moved, out->shape);
    }
    solve(&moved);
    return moved.out[0].values;
}

static double dot(const double *a, const double *b, int64_t count)
{
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

void problem_check_gradient(const Operand *dx, Problem *forward, void (*solve)(Problem *),
                            int input, const Operand *dy)
{
    const Case *row = forward->row;
    double dy_norm = sqrt(dot(dy->values, dy->values, dy->count));
    if (row->fill != PLAIN || case_type(row) != TYPE_F32 || fabs(row->scale) > 8 ||
        row->spoil != 0 || !isfinite(dy_norm))
        return;

    /* Along a random direction, an error in any element of dx shows in proportion to its size. */
    const double step = 1e-7;
    const double *direction = operand_plain(forward, dx->shape).values;
    const double *ahead = solve_moved(*forward, solve, input, direction, step);
    const double *behind = solve_moved(*forward, solve, input, direction, -step);
    double measured = 0;
    for (int64_t i = 0; i < dy->count; i++)
        measured += dy->values[i] * (ahead[i] - behind[i]) / (2 * step);
    double claimed = dot(dx->values, direction, dx->count);
    double dx_norm = sqrt(dot(dx->values, dx->values, dx->count));
    if (!(fabs(claimed - measured) <= 1e-5 * (dx_norm + dy_norm)))
        FAIL("the reference's derivative for input %d is %.9g; finite differences give %.9g", input,
             claimed, measured);
}

Operand operand_zeros(Problem *problem, Shape shape)
{
    int64_t count = shape_elements(shape);
    return (Operand){.shape = shape,
                     .count = count,
                     .values = ARENA_NEW(problem->arena, double, count),
                     .slack = ARENA_NEW(problem->arena, double, count)};
}

static double nearest_bf16(float value)
{
    int exponent;
    float digits = ldexpf(frexpf(value, &exponent), BF16_DIGITS);
    return isfinite(value) ? ldexpf(rintf(digits), exponent - BF16_DIGITS) : value;
}

static double nearest_f16(float value)
{
    if (!isfinite(value) || value == 0)
        return value;
    double unit = ldexp(1, (int)larger(ilogbf(value), -14) + 1 - F16_DIGITS);
    double nearest = rint(value / unit) * unit;
    return fabs(nearest) > 65504 ? nearest * INFINITY : nearest;
}

double element_stored(double value, DataType type)
{
    switch (type) {
    case TYPE_F64:
        return value;
    case TYPE_F32:
        return (float)value;
    case TYPE_BF16:
        return nearest_bf16((float)value);
    case TYPE_F16:
        return nearest_f16((float)value);
    default:
        return floor(value);
    }
}

Operand operand_uniform(Problem *problem, Shape shape, double low, double high)
{
    Operand operand = operand_zeros(problem, shape);
    for (int64_t i = 0; i < operand.count; i++)
        operand.values[i] = element_stored(low + (high - low) * draw_unit(problem), shape.type);
    return operand;
}

Operand operand_plain(Problem *problem, Shape shape)
{
    return operand_uniform(problem, shape, -sqrt(3), sqrt(3));
}

static double draw_halfway(Problem *problem, double plain)
{
    int digits = problem->row->precision == FP16 ? F16_DIGITS : BF16_DIGITS;
    double unit = ldexp(1, ilogb(plain) + 1 - digits);
    float middle = (float)((floor(plain / unit) + 0.5) * unit);
    float choices[] = {middle, nextafterf(middle, -INFINITY), nextafterf(middle, INFINITY)};
    return choices[random_below(draw_word(problem), COUNT_OF(choices))];
}

static double draw_filled(Problem *problem, bool is_last)
{
    double plain = draw_plain(problem);
    switch (problem->row->fill) {
    case OFFSET:
        return plain + (case_type(problem->row) == TYPE_F32 ? 1000 : 100);
    case NEGATIVE:
        return plain - 2;
    case TIES:
        return round(2 * plain) / 2;
    case WIDE:
        return ldexp(plain, -(int)random_below(draw_word(problem), 80));
    case PEAKED:
        return is_last ? -1000 : plain;
    case HALFWAY:
        return draw_halfway(problem, plain);
    case ZEROS:
        return 0;
    case MINUS_INFINITY:
        return -INFINITY;
    default:
        return plain;
    }
}

Operand operand_filled(Problem *problem, Shape shape)
{
    double scale = problem->row->scale != 0 ? problem->row->scale : 1;
    Operand operand = operand_zeros(problem, shape);
    for (int64_t i = 0; i < operand.count; i++)
        operand.values[i] =
            element_stored(scale * draw_filled(problem, i + 1 == operand.count), shape.type);
    return operand;
}

Operand operand_record(Problem *problem, Shape shape)
{
    return (Operand){.shape = shape,
                     .count = shape_elements(shape),
                     .record = arena_allocate(problem->arena, shape_bytes(shape))};
}

Operand operand_struct(Problem *problem, const void *source, int64_t bytes)
{
    Operand operand = operand_record(problem, SHAPE(TYPE_U8, bytes));
    memcpy(operand.record, source, bytes);
    return operand;
}

Operand operand_stored(Problem *problem, const Operand *operand)
{
    Operand copy = operand_zeros(problem, operand->shape);
    for (int64_t i = 0; i < copy.count; i++)
        copy.values[i] = element_stored(operand->values[i], copy.shape.type);
    return copy;
}

Operand operand_updated(Problem *problem, Operand before)
{
    Operand after = before.values ? operand_stored(problem, &before) : before;
    if (before.record)
        after.record = arena_copy(problem->arena, before.record, shape_bytes(before.shape));
    after.before = arena_copy(problem->arena, &before, sizeof before);
    return after;
}

/* A NaN has its whole fraction set, as a GPU makes it. Careless rounding carries out of that. */
static uint32_t float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return isnan(value) ? INT32_MAX : bits;
}

void operand_encode(void *bytes, const Operand *operand)
{
    if (operand->record) {
        memcpy(bytes, operand->record, shape_bytes(operand->shape));
        return;
    }
    for (int64_t i = 0; i < operand->count; i++) {
        double value = operand->values[i];
        switch (operand->shape.type) {
        case TYPE_F32:
            ((uint32_t *)bytes)[i] = float_bits((float)value);
            break;
        case TYPE_BF16:
            ((uint16_t *)bytes)[i] = float_bits((float)value) >> 16;
            break;
        case TYPE_F16:
            ((uint16_t *)bytes)[i] = float_to_half((float)value);
            break;
        case TYPE_F64:
            ((double *)bytes)[i] = value;
            break;
        case TYPE_U8:
            ((uint8_t *)bytes)[i] = (uint8_t)value;
            break;
        case TYPE_U16:
            ((uint16_t *)bytes)[i] = (uint16_t)value;
            break;
        case TYPE_I32:
            ((int32_t *)bytes)[i] = (int32_t)value;
            break;
        default:
            FAIL("an input of type %s must be a record", type_name(operand->shape.type));
        }
    }
}

double element_decode(const void *bytes, DataType type, int64_t index)
{
    switch (type) {
    case TYPE_F32:
        return ((const float *)bytes)[index];
    case TYPE_BF16:
    case TYPE_F16:
        return low_precision_to_float(type, ((const uint16_t *)bytes)[index]);
    case TYPE_F64:
        return ((const double *)bytes)[index];
    case TYPE_U8:
        return ((const uint8_t *)bytes)[index];
    default:
        FAIL("an output of type %s must be a record", type_name(type));
    }
}

/* cuDNN's attention counts a dropout mask of its own. It is read from the forward kernel and judged
 * by its properties, and the reference then works under it. */
#include "tests/kernels/references/references.h"
#include "tests/kernels/runner.h"

#include <inttypes.h>

enum {
    KEYS_PER_COLUMN = 4, /* as the bits of a number that outlasts three roundings to bf16 */
    UNSEEN = -1,         /* in a mask: no such key, or not read yet */
};

/* With q and k zero, all probabilities are equal. Key `first_key + i` has one power of two in
 * column i / KEYS_PER_COLUMN of each head, so y spells out which keys were kept. */
static void pose_reading(Problem *reading, int64_t first_key)
{
    const Case *row = reading->row;
    int64_t size = row->dims[3], width = case_key_heads(row) * size;
    for (int i = 0; i < (row->fused ? 1 : 3); i++)
        reading->in[i] = operand_zeros(reading, reading->in[i].shape);
    double *v = row->fused ? reading->in[0].values + 2 * width : reading->in[2].values;
    int64_t stride = row->fused ? 3 * width : width;
    for (int64_t n = 0; n < row->dims[0]; n++) {
        int64_t first = (int64_t)reading->in[ATTENTION_SPANS].values[2 * n] + first_key;
        for (int64_t i = 0; i < smaller(KEYS_PER_COLUMN * size, row->lengths[n] - first_key); i++) {
            for (int64_t c = i / KEYS_PER_COLUMN; c < width; c += size)
                v[(first + i) * stride + c] = 1 << i % KEYS_PER_COLUMN;
        }
    }
}

static void read_keys(double *mask, Bench *bench, Problem reading, int64_t first_key)
{
    const Case *row = reading.row;
    const AttentionParameters *parameters = reading.parameters;
    int64_t longest = row->dims[1], heads = row->dims[2], size = row->dims[3];
    double scale = parameters->dropout.scale;
    pose_reading(&reading, first_key);
    const uint8_t *y = bench_run(bench, &reading, 1, NO_ALIAS)->bytes[0];
    for (int64_t n = 0; n < row->dims[0]; n++) {
        int64_t first = (int64_t)reading.in[ATTENTION_SPANS].values[2 * n];
        for (int64_t query = 0; query < row->lengths[n] * heads; query++) {
            int64_t at = first * heads + query;
            int64_t keys = row->causal ? query / heads + 1 : row->lengths[n];
            for (int64_t i = 0; i < smaller(KEYS_PER_COLUMN * size, keys - first_key); i++) {
                double mean = element_decode(y, case_type(row), at * size + i / KEYS_PER_COLUMN);
                long bits = lround(mean * (double)keys / scale);
                mask[at * longest + first_key + i] = bits >> i % KEYS_PER_COLUMN & 1 ? scale : 0;
            }
        }
    }
}

/* Laid out as Problem.keep, for at least the first `keys` keys. */
static Operand read_mask(Bench *bench, Problem *forward, int64_t keys)
{
    const Case *row = forward->row;
    Operand mask = operand_zeros(forward, SHAPE(TYPE_F64, forward->out[1].count, row->dims[1]));
    for (int64_t i = 0; i < mask.count; i++)
        mask.values[i] = UNSEEN;
    for (int64_t first = 0; first < keys; first += KEYS_PER_COLUMN * row->dims[3])
        read_keys(mask.values, bench, *forward, first);
    return mask;
}

/* Within five deviations, and the steps of a generator that spends a byte on each key. */
static void check_rate(int64_t hits, int64_t trials, double rate, const char *what)
{
    double allowed = 5 * sqrt(rate * (1 - rate) * (double)trials) + (double)trials / 128;
    if (!(fabs((double)hits - rate * (double)trials) <= allowed))
        FAIL("%" PRId64 " of %" PRId64 " keys %s, where a share of %.3f should", hits, trials, what,
             rate);
}

static double drop_rate(const Problem *problem)
{
    return problem->row->threshold / 65536.0;
}

static void check_independent(Bench *bench, const Operand *mask, Problem *moved, const char *what)
{
    Operand other = read_mask(bench, moved, 1);
    int64_t seen = 0, changed = 0;
    for (int64_t i = 0; i < other.count; i++) {
        seen += other.values[i] != UNSEEN;
        changed += other.values[i] != UNSEEN && other.values[i] != mask->values[i];
    }
    check_rate(changed, seen, 2 * drop_rate(moved) * (1 - drop_rate(moved)), what);
}

/* That the mask repeats, every run on the bench checks. */
static void check_mask(Bench *bench, const Operand *mask, const Problem *forward)
{
    int64_t seen = 0, dropped = 0;
    for (int64_t i = 0; i < mask->count; i++) {
        seen += mask->values[i] != UNSEEN;
        dropped += mask->values[i] == 0;
    }
    check_rate(dropped, seen, drop_rate(forward), "are dropped");

    Problem moved = *forward;
    AttentionParameters parameters = *(const AttentionParameters *)forward->parameters;
    parameters.dropout.stream++;
    moved.parameters = &parameters;
    check_independent(bench, mask, &moved, "change with the stream");

    moved = *forward;
    MicroBatchHeader place = *(const MicroBatchHeader *)forward->in[ATTENTION_PLACE].record;
    moved.in[ATTENTION_PLACE].record = &place;
    place.step++;
    check_independent(bench, mask, &moved, "change with the step");

    /* As the next micro-batch of the step. */
    place.step--;
    place.first_sample += forward->row->dims[0];
    Operand *token_indices = &moved.in[ATTENTION_TOKEN_INDICES];
    if (!forward->row->unindexed)
        *token_indices = operand_stored(&moved, token_indices);
    for (int64_t t = 0; t < token_indices->count; t++)
        token_indices->values[t] += (double)(forward->row->dims[0] * forward->row->dims[1]);
    check_independent(bench, mask, &moved, "change with the first sample");
}

void attention_probe(Problem *problem, Bench *bench)
{
    const Case *row = problem->row;
    if (bench->backend->uses_host_memory || case_type(row) == TYPE_F32 || row->dims[3] % 8 ||
        !row->threshold)
        return;
    Problem *forward = problem->forward ? problem->forward : problem;
    Operand mask = read_mask(bench, forward, row->dims[1]);
    if (problem == forward)
        check_mask(bench, &mask, forward);
    problem->keep = forward->keep = mask.values;
    attention_solve_again(problem);
}

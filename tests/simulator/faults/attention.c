#include "tests/simulator/faults/attention.h"

#include <math.h>
#include <string.h>

static double widen(uint16_t half)
{
    uint32_t word = (uint32_t)half << 16;
    float value;
    memcpy(&value, &word, sizeof value);
    return value;
}

/* Of either sign, from 1/4 to 1. */
static void draw_heads(Heads heads, unsigned *state)
{
    for (int h = 0; h < HEADS; h++)
        for (int d = 0; d < HEAD_SIZE; d++)
            heads[h][d] = (uint16_t)(0x3e80 + (rand_r(state) & 0x80ff));
}

void attention_draw(Attention *attention)
{
    *attention = (Attention){.lengths = {LENGTH, 6}, .seed = INT64_C(5) << 40, .offset = 1};
    unsigned state = 1;
    for (int n = 0; n < SEQUENCES; n++)
        for (int i = 0; i < LENGTH; i++) {
            draw_heads(attention->dy[n][i], &state);
            for (int part = Q; part < PARTS; part++)
                draw_heads(attention->qkv[n][i][part], &state);
        }
}

static double dot(const uint16_t *a, const uint16_t *b)
{
    double sum = 0;
    for (int d = 0; d < HEAD_SIZE; d++)
        sum += widen(a[d]) * widen(b[d]);
    return sum;
}

static void add_scaled(double *sums, double factor, const uint16_t *head)
{
    for (int d = 0; d < HEAD_SIZE; d++)
        sums[d] += factor * widen(head[d]);
}

/* Results reach 2, where a step of bf16 is 1/64. */
static void expect_head(const uint16_t *found, const double *wanted, const char *name)
{
    for (int d = 0; d < HEAD_SIZE; d++)
        EXPECT(fabs(widen(found[d]) - wanted[d]) <= 1.0 / 64, "wrong %s %g, not %g\n", name,
               widen(found[d]), wanted[d]);
}

/* Checks query i of a head, and adds its share of the gradients. */
static void expect_query(double gradients[][PARTS][HEAD_SIZE], const Attention *a, int n, int h,
                         int i)
{
    double p[LENGTH];
    double dp[LENGTH];
    double y[HEAD_SIZE] = {0};
    double sum = 0;
    double mean = 0;
    for (int j = 0; j <= i; j++)
        sum += p[j] = exp(SCALE * dot(a->qkv[n][i][Q][h], a->qkv[n][j][K][h]));
    for (int j = 0; j <= i; j++) {
        double kept = a->mask[n][h][i][j] / KEEP;
        p[j] /= sum;
        dp[j] = kept * dot(a->dy[n][i][h], a->qkv[n][j][V][h]);
        mean += p[j] * dp[j];
        add_scaled(y, p[j] * kept, a->qkv[n][j][V][h]);
        add_scaled(gradients[j][V], p[j] * kept, a->dy[n][i][h]);
    }
    for (int j = 0; j <= i; j++) {
        add_scaled(gradients[i][Q], SCALE * p[j] * (dp[j] - mean), a->qkv[n][j][K][h]);
        add_scaled(gradients[j][K], SCALE * p[j] * (dp[j] - mean), a->qkv[n][i][Q][h]);
    }
    EXPECT(fabs(a->statistics[n][h][i] - log(sum)) < 1e-5, "wrong statistics\n");
    expect_head(a->y[n][i][h], y, "y");
}

void attention_expect(const Attention *attention)
{
    double kept = 0;
    for (int head = 0; head < SEQUENCES * HEADS; head++) {
        int n = head / HEADS;
        int h = head % HEADS;
        double gradients[LENGTH][PARTS][HEAD_SIZE] = {0};
        for (int i = 0; i < attention->lengths[n]; i++)
            expect_query(gradients, attention, n, h, i);
        for (int i = 0; i < attention->lengths[n]; i++)
            for (int part = Q; part < PARTS; part++)
                expect_head(attention->gradients[n][i][part][h], gradients[i][part], "gradient");
        for (int i = attention->lengths[n]; i < LENGTH; i++)
            EXPECT(isnan(widen(attention->y[n][i][h][0])) && isnan(attention->statistics[n][h][i]),
                   "a row past the length is defined\n");
        for (int pair = 0; pair < LENGTH * LENGTH; pair++)
            kept += attention->mask[n][h][pair / LENGTH][pair % LENGTH];
    }
    kept /= SEQUENCES * HEADS * LENGTH * LENGTH;
    EXPECT(fabs(kept - KEEP) < 0.06, "the mask keeps %g\n", kept);
}

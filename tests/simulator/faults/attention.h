/* Causal attention with lengths and dropout, as hand-built cuDNN graphs and as plain loops. */
#pragma once

#include "tests/simulator/faults/rig.h"

#include <stdalign.h>

enum { SEQUENCES = 2, HEADS = 3, LENGTH = 11, HEAD_SIZE = 16 };
enum { Q, K, V, PARTS };

#define KEEP 0.75F
#define SCALE 0.25F

typedef uint16_t Heads[HEADS][HEAD_SIZE]; /* bf16 */

/* All that the graphs read and write, in one allocation. */
typedef struct Attention {
    alignas(16) Heads qkv[SEQUENCES][LENGTH][PARTS];
    alignas(16) Heads dy[SEQUENCES][LENGTH];
    alignas(16) Heads y[SEQUENCES][LENGTH];
    alignas(16) float statistics[SEQUENCES][HEADS][LENGTH];
    alignas(16) float mask[SEQUENCES][HEADS][LENGTH][LENGTH];
    alignas(16) int32_t lengths[SEQUENCES];
    alignas(16) int64_t seed;
    alignas(16) int64_t offset;
    alignas(16) Heads gradients[SEQUENCES][LENGTH][PARTS];
} Attention;

/* Random inputs, and zeros for the results. */
void attention_draw(Attention *attention);
/* Expects the results of plain loops, given the mask that the forward graph wrote. */
void attention_expect(const Attention *attention);

/* The rows for the kernels of transformers. */
#include "tests/kernels/references/references.h"

// clang-format off
#define BASE .residual = true
#define DZ .residual = true
#define DROPOUT .threshold = 6554
#define HALF_DROPPED .threshold = 32768
#define LENGTHS(...) .lengths = {__VA_ARGS__}
#define FUSED .fused = true
#define CAUSAL .causal = true
#define RMS .rms = true
#define F32_RESIDUAL .widened = true
#define BIASED .biased = true
#define BY_ROWS .matmul = {.transpose_b = true}
#define BF16_WEIGHT .type = TYPE_BF16

const Case sequence_cases[] = {
    CASE(gather, {1, 1}, .vocabulary = 1),
    CASE(gather, {37, 3}, .vocabulary = 11, BASE),
    CASE(gather, {64, 32}, .vocabulary = 50, .ignore_every = 5),
    CASE(gather, {33, 130}, .vocabulary = 7, BASE, .ignore_every = 3, .fixed = true),
    CASE(gather, {19, 264}, .vocabulary = 40, .fixed = true),
    CASE(gather, {5, 1104}, .vocabulary = 3, BASE),
    CASE(gather, {7, 8}, .vocabulary = 3001),
    CASE(gather, {19, 12}, .vocabulary = 40, BASE, .widened = true),
    CASE(gather, {19, 7}, .vocabulary = 40, .ignore_every = 3, .widened = true),
    CASE(gather, {1100, 8}, .vocabulary = 300, BASE, .ignore_every = 7),
    CASE(gather, {1100, 17}, .vocabulary = 2, .crowded = true),
    CASE(gather, {300, 40}, .vocabulary = 1, BASE, .crowded = true),
    CASE(gather, {2048, 72}, .vocabulary = 5, .ignore_every = 9),
    CASE(gather, {9, 16}, .vocabulary = 1, .fixed = true),
    CASE(gather, {9, 17}, .vocabulary = 5, .ignore_every = 1),
    CASE(gather, {9, 16}, .vocabulary = 5, BASE, .ignore_every = 1),
    CASE(gather, {19, 33}, .vocabulary = 30, .ignore_every = 4, .spoil = NAN),

    CASE(residual_norm, {1, 1}),
    CASE(residual_norm, {300, 3}, HALF_DROPPED),
    CASE(residual_norm, {5, 17}, DZ),
    CASE(residual_norm, {32, 128}),
    CASE(residual_norm, {37, 130}, DROPOUT, DZ),
    CASE(residual_norm, {150, 72}, DROPOUT),
    CASE(residual_norm, {9, 768}, DROPOUT, DZ),
    CASE(residual_norm, {3, 2056}, HALF_DROPPED),
    CASE(residual_norm, {2, 5003}, DROPOUT, DZ),
    CASE(residual_norm, {9, 33}, DROPOUT, .fill = OFFSET),
    CASE(residual_norm, {3, 1104}, DZ, .fill = OFFSET),
    CASE(residual_norm, {4, 16}, .threshold = 65536, .fill = ZEROS),
    CASE(residual_norm, {19, 33}, DROPOUT, DZ, .spoil = NAN),
    CASE(residual_norm, {5, 17}, RMS, F32_RESIDUAL, DZ),
    CASE(residual_norm, {37, 72}, RMS, F32_RESIDUAL),
    CASE(residual_norm, {5, 576}, RMS, F32_RESIDUAL, DZ, .fill = OFFSET),
    CASE(residual_norm, {2, 2056}, RMS, F32_RESIDUAL, DZ),
    CASE(residual_norm, {2, 1027}, RMS, F32_RESIDUAL),
    CASE(residual_norm, {9, 40}, RMS, DZ, .fill = NEGATIVE),
    CASE(residual_norm, {9, 40}, F32_RESIDUAL, DROPOUT, DZ),
    CASE(residual_norm, {19, 33}, RMS, F32_RESIDUAL, DZ, .spoil = NAN),

    CASE(swiglu, {1, 1}),
    CASE(swiglu, {41, 257}, .scale = 4),
    CASE(swiglu, {16, 72}, .fill = TIES),
    CASE(swiglu, {7, 33}, .fill = WIDE),
    CASE(swiglu, {7, 40}, .scale = 100),
    CASE(swiglu, {7, 33}, .spoil = NAN),

    /* Sequences, the longest allowed, heads, and the size of a head. */
    CASE(rotary, {1, 1, 1, 2}),
    CASE(rotary, {2, 5, 3, 6}, .groups = 1),
    CASE(rotary, {3, 7, 2, 8}, .ignore_every = 4),
    CASE(rotary, {2, 19, 9, 64}, .groups = 3, .ignore_every = 5),
    CASE(rotary, {1, 300, 4, 40}, .groups = 2),
    CASE(rotary, {2, 9, 4, 128}, .groups = 1, .spoil = NAN),

    CASE(attention, {1, 1, 1, 8}, LENGTHS(1)),
    CASE(attention, {2, 3, 3, 1}, LENGTHS(3, 2), FUSED, CAUSAL),
    CASE(attention, {2, 16, 2, 8}, LENGTHS(16, 16), FUSED),
    CASE(attention, {3, 17, 2, 8}, LENGTHS(17, 17, 17), HALF_DROPPED, .unindexed = true),
    CASE(attention, {2, 9, 2, 8}, LENGTHS(0, 0), FUSED, DROPOUT),
    CASE(attention, {4, 19, 3, 8}, LENGTHS(7, 0, 19, 1), HALF_DROPPED),
    CASE(attention, {5, 40, 2, 8}, LENGTHS(0, 33, 1, 17, 0), .packed = 64, FUSED, CAUSAL, DROPOUT),
    CASE(attention, {3, 37, 2, 20}, LENGTHS(37, 1, 18), FUSED, HALF_DROPPED),
    CASE(attention, {3, 70, 1, 20}, LENGTHS(5, 67, 0), .packed = 75, CAUSAL, DROPOUT),
    CASE(attention, {2, 24, 3, 20}, LENGTHS(9, 23), .packed = 32),
    CASE(attention, {2, 64, 1, 32}, LENGTHS(64, 64), FUSED, CAUSAL),
    CASE(attention, {3, 48, 2, 32}, LENGTHS(13, 35, 2), .packed = 56, FUSED, DROPOUT),
    CASE(attention, {2, 65, 1, 32}, LENGTHS(3, 65), CAUSAL, HALF_DROPPED),
    CASE(attention, {3, 33, 2, 64}, LENGTHS(17, 0, 33), FUSED),
    CASE(attention, {2, 128, 1, 64}, LENGTHS(70, 9), .packed = 96, FUSED, CAUSAL, DROPOUT),
    CASE(attention, {3, 128, 1, 8}, LENGTHS(128, 0, 41), FUSED, CAUSAL, .scale = 60),
    CASE(attention, {2, 128, 1, 16}, LENGTHS(9, 90), CAUSAL, DROPOUT),
    CASE(attention, {2, 12, 1, 128}, LENGTHS(11, 12), CAUSAL),
    CASE(attention, {2, 200, 1, 8}, LENGTHS(2, 197), .packed = 208, FUSED, DROPOUT),
    CASE(attention, {1, 520, 1, 8}, LENGTHS(517), FUSED, CAUSAL),
    CASE(attention, {2, 260, 2, 4}, LENGTHS(129, 260), .packed = 392, CAUSAL, DROPOUT),
    CASE(attention, {1, 131, 2, 5}, LENGTHS(131), CAUSAL, DROPOUT),
    CASE(attention, {2, 70, 1, 8}, LENGTHS(70, 21), FUSED, .scale = 60),
    CASE(attention, {2, 37, 2, 20}, LENGTHS(18, 37), CAUSAL, DROPOUT, .scale = 60),
    CASE(attention, {2, 19, 1, 32}, LENGTHS(19, 2), CAUSAL, .fill = OFFSET),
    CASE(attention, {2, 19, 2, 8}, LENGTHS(19, 19), .spoil = NAN),
    CASE(attention, {2, 16, 6, 8}, LENGTHS(16, 16), .groups = 2, CAUSAL),
    CASE(attention, {3, 19, 4, 16}, LENGTHS(7, 0, 19), .groups = 2, HALF_DROPPED),
    CASE(attention, {4, 40, 7, 5}, LENGTHS(0, 33, 1, 17), .packed = 60, .groups = 1, CAUSAL, DROPOUT),
    CASE(attention, {2, 24, 9, 64}, LENGTHS(9, 23), .packed = 40, .groups = 3, CAUSAL),
    CASE(attention, {2, 128, 2, 8}, LENGTHS(128, 41), .groups = 1, CAUSAL),
    CASE(attention, {2, 12, 4, 128}, LENGTHS(11, 12), .groups = 2, CAUSAL),
    CASE(attention, {1, 270, 2, 4}, LENGTHS(267), .groups = 1, CAUSAL),

    CASE(matvec, {1, 1}),
    CASE(matvec, {1, 1}, BY_ROWS),
    CASE(matvec, {37, 5}, BY_ROWS, BASE),
    CASE(matvec, {37, 5}, BIASED, .spoil = NAN),
    CASE(matvec, {200, 131}, BY_ROWS, BIASED),
    CASE(matvec, {131, 200}, BASE),
    CASE(matvec, {8, 72}, .matmul = {.transpose_b = true, .alpha = 1.5F}, BASE),
    CASE(matvec, {8, 72}, .matmul = {.alpha = 0.3F}, BASE),
    CASE(matvec, {20, 8200}),
    CASE(matvec, {1100, 50}, BY_ROWS),
    CASE(matvec, {37, 5}, BY_ROWS, BF16_WEIGHT),
    CASE(matvec, {37, 5}, BIASED, BF16_WEIGHT),
    CASE(matvec, {576, 70}, BY_ROWS, BF16_WEIGHT, BASE),
    CASE(matvec, {260, 136}, BF16_WEIGHT),

    CASE(cache_store, {1, 64, 1, 1}),
    CASE(cache_store, {1, 128, 2, 16}, FUSED),
    CASE(cache_store, {70, 128, 3, 5}, .ignore_every = 4),
    CASE(cache_store, {100, 192, 6, 24}, FUSED, .groups = 2),

    CASE(cached_attention, {1, 64, 1, 1}),
    CASE(cached_attention, {17, 64, 2, 5}, FUSED),
    CASE(cached_attention, {64, 64, 9, 64}, .groups = 3),
    CASE(cached_attention, {65, 576, 4, 72}, .groups = 1, .scale = 8),
    CASE(cached_attention, {530, 576, 4, 40}, FUSED, .groups = 2, .scale = 30),

    CASE(vocabulary_loss, {9, 16}, .vocabulary = 70, .smoothing = 0.1F, .loss_scale_exponent = 9),
    CASE(vocabulary_loss, {9, 16}, .vocabulary = 70, .fixed = true),
    CASE(vocabulary_loss, {9, 16}, .vocabulary = 64, .fixed = true),
    CASE(vocabulary_loss, {1, 1}, .vocabulary = 1),
    CASE(vocabulary_loss, {3, 5}, .vocabulary = 2, BIASED),
    CASE(vocabulary_loss, {32, 32}, .vocabulary = 64),
    CASE(vocabulary_loss, {19, 17}, .vocabulary = 131, BIASED, .smoothing = 0.1F, .ignore_every = 4),
    CASE(vocabulary_loss, {7, 136}, .vocabulary = 33, .smoothing = 1),
    CASE(vocabulary_loss, {5, 16}, .vocabulary = 3001, BIASED),
    CASE(vocabulary_loss, {3, 8}, .vocabulary = 4104, .smoothing = 0.1F, .scale = 3),
    CASE(vocabulary_loss, {600, 8}, .vocabulary = 13, BIASED, .ignore_every = 7),
    CASE(vocabulary_loss, {4100, 3}, .vocabulary = 67, BIASED, .ignore_every = 2),
    CASE(vocabulary_loss, {3, 8}, .vocabulary = 8201, BIASED),
    CASE(vocabulary_loss, {4, 16}, .vocabulary = 17, BIASED, .ignore_every = 1),
    CASE(vocabulary_loss, {17, 8}, .vocabulary = 37, .fill = ZEROS),
    CASE(vocabulary_loss, {9, 16}, .vocabulary = 67, BIASED, .smoothing = 0.1F, .scale = 60),
    CASE(vocabulary_loss, {9, 8}, .vocabulary = 11, .scale = 1e30),
    CASE(vocabulary_loss, {19, 17}, .vocabulary = 33, BIASED, .spoil = NAN),
};
// clang-format on

const int sequence_case_count = COUNT_OF(sequence_cases);

/* The rows for the kernels of kernels/general.h. */
#include "tests/kernels/references/references.h"

// clang-format off
const Case general_cases[] = {
    CASE(broadcast_add, {1}, .other = {1}),
    CASE(broadcast_add, {3, 5, 24}, .other = {1, 5, 24}, .weight_second = true),
    CASE(broadcast_add, {17}, .other = {2, 3, 5, 17}, .weight_first = true),
    CASE(broadcast_add, {2, 1, 5, 1}, .other = {3, 1, 16}, .spoil = NAN),

    /* Equal shapes, a layer scale, squeeze-and-excitation, stochastic depth, a gate for each pixel,
     * and an outer product. The longest are cut between threads within a row. */
    CASE(multiply, {41, 257}, .other = {41, 257}),
    CASE(multiply, {3, 31, 29, 24}, .other = {24}, .weight_second = true, .residual = true),
    CASE(multiply, {3, 17, 19, 33}, .other = {3, 1, 1, 33}),
    CASE(multiply, {5, 7, 16}, .other = {5, 1, 1}, .weight_second = true, .residual = true),
    CASE(multiply, {2, 5, 7, 1}, .other = {2, 5, 7, 40}, .widened = true),
    CASE(multiply, {7, 1, 23, 1}, .other = {1, 11, 1, 19}, .residual = true),
    CASE(multiply, {1}, .other = {9, 8}, .weight_first = true),
    CASE(multiply, {7, 33}, .other = {7, 1}, .spoil = NAN),

    /* Groups, rows and columns: one slice and several, one column, and several tiles of them. */
    CASE(sum_axis, {1, 1, 1}),
    CASE(sum_axis, {3, 49, 24}, .scaled = true),
    CASE(sum_axis, {2, 700, 33}, .scaled = true, .weight_second = true),
    CASE(sum_axis, {1, 1100, 40}, .scaled = true, .widened = true),
    CASE(sum_axis, {1, 3, 2056}, .widened = true),
    CASE(sum_axis, {37, 19, 1}, .scaled = true),
    CASE(sum_axis, {1, 17001, 1}, .fill = OFFSET, .widened = true),
    CASE(sum_axis, {2, 5, 17}, .weight_first = true, .spoil = NAN),

    /* The rows, and the parts: concatenations, a class token, slices and their gradients. */
    CASE(splice, {1}, .parts = {{1, 0, 1}}),
    CASE(splice, {300}, .parts = {{16, 0, 16}, {8, 0, 8}, {40, 0, 40}, {24, 0, 24}}),
    CASE(splice, {37}, .parts = {{3, 0, 3}, {17, 0, 17}, {1, 0, 1}}, .weight_second = true),
    CASE(splice, {6}, .parts = {{24, 0, 24}, {120, 0, 120}}, .weight_first = true),
    CASE(splice, {2}, .parts = {{9001, 0, 9001}, {7003, 0, 7003}}, .gap = 700),
    CASE(splice, {19}, .parts = {{72, 24, 32}}, .widened = true),
    CASE(splice, {19}, .parts = {{72, 4, 32}}, .spoil = NAN),
    CASE(splice, {19}, .parts = {{33, 5, 17}}, .gap = 3),
    CASE(splice, {700}, .parts = {{24, 0, 24}}, .gap = 8, .residual = true),
    CASE(splice, {9}, .parts = {{7, 1, 5}, {19, 2, 17}}, .gap = 1, .residual = true),
};
// clang-format on

const int general_case_count = COUNT_OF(general_cases);

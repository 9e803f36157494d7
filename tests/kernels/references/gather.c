/* Rows of a table, and their gradients back into it. */
#include "tests/kernels/references/references.h"

enum { SOURCE, ROWS, BASE };

/* The low rows are taken often, as common words are, and the last at least once. */
static Operand rows_operand(Problem *problem)
{
    const Case *row = problem->row;
    Operand rows = operand_zeros(problem, SHAPE(TYPE_I32, row->dims[0]));
    for (int64_t r = 0; r < rows.count; r++) {
        bool is_last = row->crowded || r + 1 == rows.count;
        rows.values[r] =
            is_last ? row->vocabulary - 1 : floor(pow(draw_unit(problem), 3) * row->vocabulary);
        if (row->ignore_every && r % row->ignore_every == 0)
            rows.values[r] = r % 2 ? NO_TARGET : NO_TOKEN;
    }
    return rows;
}

static void pose_gather(Problem *problem)
{
    const Case *row = problem->row;
    problem->in[SOURCE] =
        operand_filled(problem, SHAPE(case_type(row), row->vocabulary, row->dims[1]));
    problem->in[ROWS] = rows_operand(problem);
    Shape y = SHAPE(row->widened ? TYPE_F32 : case_type(row), row->dims[0], row->dims[1]);
    if (row->residual)
        problem->in[BASE] = operand_plain(problem, y);
    problem->out[0] = operand_zeros(problem, y);
}

static void solve_gather(Problem *problem)
{
    const Operand *table = &problem->in[SOURCE], *base = &problem->in[BASE];
    int64_t columns = problem->row->dims[1];
    for (int64_t i = 0; i < problem->out[0].count; i++) {
        int64_t v = (int64_t)problem->in[ROWS].values[i / columns];
        problem->out[0].values[i] = (base->values ? base->values[i] : 0) +
                                    (v < 0 ? 0 : table->values[v * columns + i % columns]);
    }
}

static void pose_scatter(Problem *problem)
{
    const Case *row = problem->row;
    Shape table = problem->forward->in[SOURCE].shape;
    SET_PARAMETERS(problem, ScatterParameters, row->fixed ? 0 : -1);
    problem->in[SOURCE] = operand_plain(problem, case_shape(row));
    problem->in[ROWS] = problem->forward->in[ROWS];
    if (row->residual)
        problem->in[BASE] = operand_plain(problem, table);
    problem->out[0] = operand_zeros(problem, table);
}

static void solve_scatter(Problem *problem)
{
    const ScatterParameters *parameters = problem->parameters;
    const Operand *dy = &problem->in[SOURCE], *base = &problem->in[BASE];
    Operand *dembedding = &problem->out[0];
    int64_t columns = problem->row->dims[1];
    int64_t *terms = ARENA_NEW(problem->arena, int64_t, dembedding->count);
    double *magnitudes = ARENA_NEW(problem->arena, double, dembedding->count);
    for (int64_t i = 0; i < dy->count; i++) {
        int64_t v = (int64_t)problem->in[ROWS].values[i / columns], at = v * columns + i % columns;
        if (v < 0 || v == parameters->fixed_row)
            continue;
        dembedding->values[at] += dy->values[i];
        magnitudes[at] += fabs(dy->values[i]);
        terms[at]++;
    }
    if (!problem->row->fixed)
        problem_check_gradient(dembedding, problem->forward, solve_gather, SOURCE, dy);
    for (int64_t i = 0; i < dembedding->count; i++) {
        double first = base->values ? base->values[i] : 0;
        dembedding->values[i] += first;
        dembedding->slack[i] = terms[i] ? sum_slack(terms[i], magnitudes[i] + fabs(first)) : 0;
    }
}

const Reference gather_family[] = {
    {KERNEL_GATHER, .pose = pose_gather, .solve = solve_gather, .aliasing = {0, 1 << BASE},
     .takes_bf16 = true},
    {KERNEL_SCATTER, .pose = pose_scatter, .solve = solve_scatter, .aliasing = {0, 1 << BASE}},
    {0},
};

/* SwiGLU (Shazeer, 2020). Its gradient computes the sigmoid once, for both results. */
#include "kernels/cpu/ops/gate.h"
#include "kernels/cpu/simd/typed_pointer.h"

enum { RUN = INTERLEAVE * LANES };

/* Going forward, `dup` is y, and there is no dy or dgate. */
typedef struct Swiglu {
    TypedPointer dy, gate, up, dgate, dup;
    int64_t count;
} Swiglu;

/* From element `first`. Each vector has `left` elements. */
INLINE void gate_vectors(Swiglu s, int64_t first, int vectors, int64_t left, bool backward)
{
    Vector x[INTERLEAVE];
    Vector magnitudes[INTERLEAVE];
    Gate gates[INTERLEAVE];
    UNROLL
    for (int v = 0; v < vectors; v++) {
        x[v] = typed_load(s.gate, first + v * LANES, left);
        magnitudes[v] = vector_where(integers_of(INT32_MAX), x[v]);
    }
    logistic_gates(gates, magnitudes, vectors);
    UNROLL
    for (int v = 0; v < vectors; v++) {
        int64_t at = first + v * LANES;
        Vector up = typed_load(s.up, at, left);
        Vector factor = backward ? typed_load(s.dy, at, left) : up;
        if (backward)
            typed_store(s.dgate, at, factor * up * times_gate(gates[v], x[v], true), left);
        typed_store(s.dup, at, factor * times_gate(gates[v], x[v], false), left);
    }
}

INLINE void gate_runs(Swiglu s, Range runs, bool backward)
{
    /* As they are, but now the compiler knows. */
    s.dy.bf16 = s.up.bf16 = s.dgate.bf16 = s.dup.bf16 = s.gate.bf16;
    int64_t at = runs.first * RUN;
    int64_t end = smaller(at + runs.count * RUN, s.count);
    for (; at + RUN <= end; at += RUN)
        gate_vectors(s, at, INTERLEAVE, LANES, backward);
    for (; at < end; at += LANES)
        gate_vectors(s, at, 1, end - at, backward);
}

static void forward_runs(const void *context, Range runs)
{
    gate_runs(*(const Swiglu *)context, runs, false);
}

static void backward_runs(const void *context, Range runs)
{
    gate_runs(*(const Swiglu *)context, runs, true);
}

void CPU_KERNEL(swiglu)(const Call *call, CpuLaunch *launch)
{
    Swiglu s = {.gate = typed_of(&call->in[0]),
                .up = typed_of(&call->in[1]),
                .dup = typed_of(&call->out[0]),
                .count = shape_elements(call->in[0].shape)};
    for_each_range(launch, divide_up(s.count, RUN), RUN, forward_runs, &s);
}

void CPU_KERNEL(swiglu_gradient)(const Call *call, CpuLaunch *launch)
{
    Swiglu s = {typed_of(&call->in[0]),  typed_of(&call->in[1]),
                typed_of(&call->in[2]),  typed_of(&call->out[0]),
                typed_of(&call->out[1]), shape_elements(call->in[0].shape)};
    for_each_range(launch, divide_up(s.count, RUN), RUN, backward_runs, &s);
}

/* Runs a bf16 call by a method that knows only f32: the inputs are widened into scratch, which is
 * exact, and the result is rounded once from there. */
#pragma once

#include "kernels/cpu/kernel.h"
#include "kernels/cpu/scratch.h"

/* The same call, of one or two inputs and one output, on f32 tensors taken from `scratch`. A third
 * input is a matmul's addend, which is added as the result is rounded to bf16. */
Call widen_call(const Call *call, Scratch *scratch);
void widen_inputs(const Call *wide, const Call *call, const Isa *isa);
void round_output(const Call *call, const Call *wide, const Isa *isa);

"""Faults to plant in the product's own code. As a program, checks only that each still applies."""

import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Kernels:
    """The tests of `test_kernels` that match a pattern."""

    pattern: str


@dataclass(frozen=True)
class Runs:
    """A model of test_runs.py, under each seed until one fails."""

    model: str


@dataclass(frozen=True)
class Fault:
    name: str
    file: str
    text: str
    replacement: str
    check: Kernels | Runs
    symptom: str  # a regular expression for the output of the check that fails

    def planted(self, root):
        """The file's contents with the fault."""
        source = (root / self.file).read_text()
        if (count := source.count(self.text)) != 1:
            raise LookupError(
                f'{self.file} has the text of "{self.name}" {count} times, not once; '
                f"correct the fault in {__file__}:\n{self.text}"
            )
        return source.replace(self.text, self.replacement)


WRONG_VALUES = r"has \d+ wrong|has other bits"
WRONG_BYTES = r"memcmp\(found, expected, bytes\)"
WRONG_RUN = "other bytes than one|diverged"

# Undoing a fault in a header costs a second long build, so those come last.
FAULTS = [
    Fault(
        "no barrier between a write and a read",
        "kernels/cuda/ops/elementwise.cu",
        "    __syncthreads();\n",
        "",
        Kernels("transpose*"),
        WRONG_VALUES,
    ),
    Fault(
        "an overrun into the next tensor",
        "kernels/cuda/ops/elementwise.c",
        ".samples = samples,",
        ".samples = samples + 1,",
        Runs("image"),
        "dropout.*wrote outside its tensor",
    ),
    Fault(
        "an overrun of scratch memory",
        "kernels/cuda/common/sums.c",
        "tiling_partial_bytes(tiling, MOMENT_SUMS)",
        "tiling_partial_bytes(tiling, MOMENT_SUMS) - 8",
        Runs("image"),
        "moments_sums.*wrote outside its tensor",
    ),
    Fault(
        "a misaligned vector load",
        "kernels/cuda/ops/elementwise.c",
        "vector_format(x.type, a.bias ? a.columns : a.count)",
        "vector_format(x.type, a.count)",
        Kernels("bias {32, 10}"),
        "not aligned to 16 bytes",
    ),
    Fault(
        "a read of unwritten memory",
        "kernels/cuda/common/sums.c",
        'launch_tiles(context, "moments_sums", tiling, &a, err) &&',
        "",
        Kernels("moments {2, 1}"),
        "is -?nan",
    ),
    Fault(
        "no event from the copy stream",
        "kernels/cuda/runtime/transfer.c",
        "gpu_order(gpu->copies, transfers->staged, gpu->stream->handle, err) &&",
        "",
        Kernels("work_takes_effect_in_order"),
        WRONG_BYTES,
    ),
    Fault(
        "no wait for a bucket's gradients",
        "train/rank_streams.c",
        "!rank->backend->stream_record(rank->device, stream, gradient_event(stage, stream), err)",
        "!err",
        Runs("image"),
        WRONG_RUN,
    ),
    Fault(
        "no wait for the second stream's gradients",
        "train/rank_streams.c",
        "return (int)larger(rank->fed, 1);",
        "return rank->fed >= 0;",
        Runs("streams"),
        WRONG_RUN,
    ),
    Fault(
        "no wait for the sum before the update",
        "train/gradient_sum.c",
        "rank_order_streams(rank, rank->sum_stream, MAIN_STREAM, err)",
        "true",
        Runs("image"),
        WRONG_RUN,
    ),
    Fault(
        "no wait for the update before the gather",
        "train/gradient_sum.c",
        "rank_order_streams(rank, MAIN_STREAM, rank->sum_stream, err)",
        "true",
        Runs("image"),
        WRONG_RUN,
    ),
    Fault(
        "no wait for the last buckets' weights",
        "train/rank_streams.c",
        "stream_wait(rank->device, stream, last, err)",
        "stream_wait(rank->device, stream, last * 0, err)",
        Runs("buckets"),
        WRONG_RUN,
    ),
    Fault(
        "no wait for gradients to leave before the next micro-batch",
        "train/rank_streams.c",
        "round == 0 ? MAIN_STREAM : rank->sum_stream;",
        "MAIN_STREAM;",
        Runs("image"),
        WRONG_RUN,
    ),
    Fault(
        "no wait for a piece to reach the host",
        "parallel/transport_staged.c",
        "!comm->device->backend->await(comm->device, slot->downloaded, err)",
        "false",
        Runs("staged"),
        WRONG_RUN,
    ),
    Fault(
        "a workspace that streams share",
        "kernels/cuda/runtime/program.c",
        ".workspace = gpu->stream->workspace}",
        ".workspace = gpu->streams[0].workspace ?: gpu->stream->workspace}",
        Runs("streams"),
        WRONG_RUN,
    ),
    Fault(
        "a wrong count in a receive",
        "parallel/nccl/transport.c",
        "ncclRecv, to, slice_bytes,",
        "ncclRecv, to, slice_bytes / 2,",
        Runs("image"),
        "mismatched messages",
    ),
    Fault(
        "a wrong count in a reduce-scatter",
        "parallel/nccl/transport.c",
        "values, own, slice, ncclInt64",
        "values, own, slice - 1, ncclInt64",
        Runs("streams"),
        "not in the in-place form",
    ),
    Fault(
        "a pinned buffer reused too early",
        "kernels/cuda/runtime/transfer.c",
        "    if (!gpu_wait_event(gpu, slot->done, err))\n"
        "        return false;\n"
        "    memcpy(slot->host, from, bytes);",
        "    memcpy(slot->host, from, bytes);",
        Kernels("uploads_of_any_size_free_their_source"),
        WRONG_BYTES,
    ),
    Fault(
        "a host scalar frozen by capture",
        "kernels/cuda/runtime/transfer.c",
        "return inline_upload(&(LaunchContext){.gpu = gpu}, &arguments, err);",
        """static CUgraphExec replay;
        CUgraph graph;
        if (!replay) {
            driver.cuStreamBeginCapture(gpu->stream->handle, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
            inline_upload(&(LaunchContext){.gpu = gpu}, &arguments, err);
            driver.cuStreamEndCapture(gpu->stream->handle, &graph);
            driver.cuGraphInstantiateWithFlags(&replay, graph, 0);
        }
        return DRIVER(err, cuGraphLaunch, replay, gpu->stream->handle);""",
        Kernels("work_takes_effect_in_order"),
        WRONG_BYTES,
    ),
    Fault(
        "a synchronisation during capture",
        "kernels/cuda/runtime/program.c",
        "    CUgraph graph = NULL;\n",
        "    CUgraph graph = NULL;\n    gpu_wait_idle(gpu, err);\n",
        Kernels("work_takes_effect_in_order"),
        "not allowed during a capture",
    ),
    Fault(
        "a swapped leading dimension",
        "kernels/cuda/attention/plain.c",
        ".stride = padded->head_size,",
        ".stride = padded->length,",
        Runs("roberta"),
        "CUDA simulator: cublasLt",
    ),
    Fault(
        "swapped strides of a convolution",
        "kernels/cuda/conv/cudnn.c",
        "1, d[2] * d[3], d[3]}",
        "1, d[3], d[1] * d[3]}",
        Kernels("conv {3, 5, 9, 16}*"),
        f"CUDA simulator: cudnn|{WRONG_VALUES}",
    ),
    Fault(
        "collectives out of order",
        "train/gradient_sum.c",
        "gather_bucket_weights(rank, b, err)",
        "gather_bucket_weights(rank, (b + rank->group->rank) % rank->buckets.count, err)",
        Runs("buckets"),
        "mismatched collectives",
    ),
    Fault(
        "a pointer on the wrong device",
        "kernels/cuda/runtime/transfer.c",
        "CUdeviceptr staging = gpu_address(slot->staging);",
        """static const TransferSlot *first_ring;
    if (!first_ring) first_ring = transfers->ring;
    CUdeviceptr staging = gpu_address(first_ring[slot - transfers->ring].staging);""",
        Runs("image"),
        r"belongs to GPU \d, not to GPU \d",
    ),
    Fault(
        "no barrier between a read and a write",
        "kernels/cuda/common/device.cuh",
        "    __syncthreads();\n    return value;",
        "    return value;",
        Kernels("layer_norm*5003*"),
        WRONG_VALUES,
    ),
]

if __name__ == "__main__":
    try:
        for fault in FAULTS:
            fault.planted(Path(__file__).resolve().parents[3])
    except LookupError as error:
        sys.exit(str(error))

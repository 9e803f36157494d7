"""A long run holds no more than a short one."""

import re
from pathlib import Path

from jobs import Job, checkpoints

TINY = {
    "data": {"format": "synthetic", "samples": 40, "size": 2, "classes": 2, "valid": "20%"},
    "model": {"layers": ["flatten", "batch_norm", {"linear": 2}]},
    "batch": {"global": 4, "micro": 2},
    "lr": {"base": 1e-4},
    "parallel": {"devices": 1},
    "train": {
        "duration": "1000000000 steps",
        "log_every": "4 steps",
        "eval_every": "500 steps",
        "checkpoint_every": "2000 steps",
    },
}


def test_memory_and_open_files_are_flat_over_100_000_steps(lockstep):
    """The smallest allocation, lost at each logged step, would come to 780 KiB."""

    def held_after(step):
        job.wait_until(lambda: max(checkpoints(job.folder), default=0) >= step, pause=0.02)
        process = Path(f"/proc/{job.process.pid}")
        kib = int(re.search(r"RssAnon:\s*(\d+)", (process / "status").read_text())[1])
        return max(checkpoints(job.folder)), kib, len(list((process / "fd").iterdir()))

    with Job.run(lockstep, TINY, "data.workers=0") as job:
        step, kib, files = held_after(10_000)
        _, later_kib, later_files = held_after(step + 100_000)
    assert later_kib - kib < 256
    assert later_files - files <= 2  # a checkpoint may be on its way

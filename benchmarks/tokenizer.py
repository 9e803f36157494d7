"""Encoding text on one core, against the `tokenizers` package."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.machine import BINARY
from benchmarks.measure import BenchmarkError, output_of
from benchmarks.report import Row, print_table, progress, spread

FORTUNES = Path("/usr/share/games/fortunes")
VOCAB_SIZE = 34_492
BATCH = 256
MODULE = "benchmarks.tokenizer"


def peer_seconds(tokenizer: Path, text: Path) -> float:
    """Its fastest call, which tracks no offsets, on lines that are already in memory."""
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    from tokenizers import Tokenizer

    peer = Tokenizer.from_file(str(tokenizer))
    lines = [line for line in text.read_text("utf-8").split("\n") if line.strip()]
    start = time.perf_counter()
    for first in range(0, len(lines), BATCH):
        peer.encode_batch_fast(lines[first : first + BATCH], add_special_tokens=False)
    return time.perf_counter() - start


def our_seconds(tokenizer: Path, text: Path) -> float:
    """From the first output, which leaves out opening the tokenizer, as the peer's time does."""
    command = [str(BINARY), "tokenizer", "encode", str(tokenizer), str(text)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        process.stdout.read(1)
        start = time.perf_counter()
        process.stdout.read()
    if process.returncode:
        raise BenchmarkError(f"lockstep tokenizer encode gave {process.returncode}")
    return time.perf_counter() - start


def train_word_piece(tokenizer: Path, text: Path) -> None:
    from tokenizers import BertWordPieceTokenizer

    peer = BertWordPieceTokenizer()
    peer.train(str(text), vocab_size=VOCAB_SIZE, show_progress=False)
    peer.save(str(tokenizer))


def train_decoders(scratch: Path, text: Path) -> list[Path]:
    from tokenizer_kinds import llama2, llama3, qwen2

    lines = text.read_text("utf-8").split("\n")
    kinds = {"Llama 3": llama3, "Qwen2": qwen2, "Llama 2": llama2}
    for name, train in kinds.items():
        train(lines, VOCAB_SIZE).save(str(scratch / f"{name}.json"))
    return [scratch / f"{name}.json" for name in kinds]


def compare(tokenizer: Path, text: Path, pairs: int) -> Row:
    megabytes = text.stat().st_size / 1e6
    ours, theirs = [], []
    for _ in range(pairs):
        ours.append(megabytes / our_seconds(tokenizer, text))
        theirs.append(megabytes / float(output_of(sys.executable, "-m", MODULE, tokenizer, text)))
        progress(f"{tokenizer.stem}: {ours[-1]:,.1f} against {theirs[-1]:,.1f} MB/s")
    return {
        "Model": tokenizer.stem,
        "Lockstep, MB/s": f"{median(ours):,.1f}",
        "tokenizers, MB/s": f"{median(theirs):,.1f}",
        "Ratio": spread([a / b for a, b in zip(ours, theirs, strict=True)], ".1f"),
    }


def print_tokenizer(scratch: Path, source: Path, pairs: int) -> None:
    """`source` is a file of text, or a folder in which the files without a suffix are."""
    if not source.exists():
        raise BenchmarkError(f"there is no {source}; name a text, or install Debian's fortunes")
    files = sorted(source.iterdir()) if source.is_dir() else []
    files = [path for path in files if path.is_file() and not path.suffix] or [source]
    text, bpe, word_piece = scratch / "text.txt", scratch / "BPE.json", scratch / "WordPiece.json"
    text.write_bytes(b"".join(path.read_bytes() for path in files))
    output_of(BINARY, "tokenizer", "train", text, "--out", bpe, f"--vocab-size={VOCAB_SIZE}")
    train_word_piece(word_piece, text)
    tokenizers = [bpe, *train_decoders(scratch, text), word_piece]
    name = {"Text": f"`{source.name}`, {text.stat().st_size / 1e6:,.1f} MB"}
    print_table(
        "Tokenizer",
        f"One pass on one core, with up to {VOCAB_SIZE:,} tokens learned from the text: medians of "
        f"{pairs} pairs.\nLockstep's time includes reading the file and printing the ids.",
        [name | compare(tokenizer, text, pairs) for tokenizer in tokenizers],
    )


if __name__ == "__main__":
    if len(sys.argv) == 3:
        print(peer_seconds(Path(sys.argv[1]), Path(sys.argv[2])))
    else:
        with tempfile.TemporaryDirectory(prefix="lockstep-benchmark-") as folder:
            print_tokenizer(Path(folder), Path(sys.argv[1]) if sys.argv[1:] else FORTUNES, 3)

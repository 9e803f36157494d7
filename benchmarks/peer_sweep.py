"""One trial of benchmarks/sweep.py in PyTorch, on one core: its arguments are the folder of
Fashion-MNIST, the batch, the rate, the seed, the epochs and a file for the weights. It prints the
validation accuracy."""

import gzip
import math
import sys
from pathlib import Path

import torch


def read_idx(path: Path, header_bytes: int) -> torch.Tensor:
    contents = bytearray(gzip.decompress(path.read_bytes()))
    return torch.frombuffer(contents, dtype=torch.uint8, offset=header_bytes)


def read_split(folder: Path, name: str) -> tuple[torch.Tensor, torch.Tensor]:
    images = read_idx(folder / f"{name}-images-idx3-ubyte.gz", 16).view(-1, 784).float()
    labels = read_idx(folder / f"{name}-labels-idx1-ubyte.gz", 8).long()
    return images.div_(255).sub_(0.286).div_(0.353), labels


def train(folder: Path, batch: int, rate: float, epochs: int, out: Path) -> float:
    """Batches are slices of a tensor, which is far faster than a DataLoader."""
    images, labels = read_split(folder, "train")
    valid_images, valid_labels = read_split(folder, "t10k")
    model = torch.nn.Sequential(
        torch.nn.Linear(784, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10)
    )
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.01, fused=True)
    epoch_steps = len(images) // batch
    step = 0
    for _ in range(epochs):
        for rows in torch.randperm(len(images))[: epoch_steps * batch].view(-1, batch):
            decay = (1 + math.cos(math.pi * step / (epochs * epoch_steps))) / 2
            optimizer.param_groups[0]["lr"] = rate * decay
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(images[rows]), labels[rows])
            torch.autograd.backward(loss)
            optimizer.step()
            step += 1
        with torch.no_grad():
            accuracy = float((model(valid_images).argmax(1) == valid_labels).float().mean())
    torch.save(model.state_dict(), out)
    return accuracy


def main() -> None:
    folder, batch, rate, seed, epochs, out = sys.argv[1:]
    torch.set_num_threads(1)
    torch.manual_seed(int(seed))
    print(train(Path(folder), int(batch), float(rate), int(epochs), Path(out)))


if __name__ == "__main__":
    main()

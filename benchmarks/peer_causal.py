"""The peer's causal language model, from transformers, and its batches."""

from typing import Any

import torch
from torch import Tensor, nn


class CausalLm(nn.Module):
    """Gives a row of scores for each token."""

    def __init__(self, settings: dict[str, Any]) -> None:
        # Imported here, so that it adds nothing to the memory and start-up of other workloads.
        import transformers

        super().__init__()
        options = {key: settings[key] for key in settings.keys() - {"type"}}
        config = transformers.AutoConfig.for_model(settings["type"], use_cache=False, **options)
        kind: Any = transformers.AutoModelForCausalLM
        self.model = kind.from_config(config)

    def forward(self, ids: Tensor) -> Any:
        return self.model(ids).logits.flatten(0, 1)


def causal_batch(recipe: dict[str, Any], samples: int) -> tuple[Tensor, ...]:
    """The model's argument, then the labels."""
    length = recipe["data"]["sequence_length"]
    ids = torch.randint(recipe["model"]["vocab_size"], (samples, length + 1))
    return ids[:, :-1].contiguous(), ids[:, 1:].flatten()

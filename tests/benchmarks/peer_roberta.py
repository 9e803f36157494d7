"""The peer's masked language model, from transformers, and its batches."""

from typing import Any

import torch
from torch import Tensor, nn

NO_TARGET = -100


class Roberta(nn.Module):
    """Gives a row of scores for each token, or only for the tokens named in `rows`."""

    def __init__(self, settings: dict[str, Any]) -> None:
        # Imported here, so that it adds nothing to the memory and start-up of other workloads.
        import transformers

        super().__init__()
        options = {key: settings[key] for key in settings.keys() - {"type"}}
        self.model = transformers.RobertaForMaskedLM(transformers.RobertaConfig(**options))

    def forward(self, ids: Tensor, rows: Tensor | None = None) -> Any:
        if rows is None:
            return self.model(ids).logits.flatten(0, 1)
        return self.model.lm_head(self.model.roberta(ids).last_hidden_state.flatten(0, 1)[rows])


def masked_batch(recipe: dict[str, Any], samples: int, masked_head: bool) -> tuple[Tensor, ...]:
    """The model's arguments, then the labels. Equal counts of targets spare recompilation."""
    length, settings = recipe["data"]["sequence_length"], recipe["model"]
    ids = torch.randint(settings["pad_token_id"] + 1, settings["vocab_size"], (samples, length))
    count = round(recipe["data"]["mask_rate"] * length)
    masked = (torch.rand(samples, length).argsort() < count).flatten()
    if masked_head:
        return ids, masked.nonzero().flatten(), ids.flatten()[masked]
    return ids, ids.flatten().where(masked, NO_TARGET)

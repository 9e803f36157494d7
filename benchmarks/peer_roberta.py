"""The peer's masked language model, from transformers, and its batches."""

import math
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
        # Compiled, "sdpa" may make a mask where nothing is padded, and lose the fused kernels.
        # Under another name it gets only a mask that is given with four dimensions.
        attentions = transformers.AttentionInterface()
        attentions.register("as_masked", attentions["sdpa"])
        config = transformers.RobertaConfig(**options, attn_implementation="as_masked")
        self.model = transformers.RobertaForMaskedLM(config)

    def forward(self, ids: Tensor, rows: Tensor | None = None, mask: Tensor | None = None) -> Any:
        if rows is None:
            return self.model(ids, attention_mask=mask).logits.flatten(0, 1)
        hidden = self.model.roberta(ids, attention_mask=mask).last_hidden_state
        return self.model.lm_head(hidden.flatten(0, 1)[rows])


def masked_batch(recipe: dict[str, Any], samples: int, masked_head: bool) -> tuple[Tensor, ...]:
    """The model's arguments, then the labels. Equal counts of targets spare recompilation."""
    length, settings = recipe["data"]["sequence_length"], recipe["model"]
    ids = torch.randint(settings["pad_token_id"] + 1, settings["vocab_size"], (samples, length))
    count = round(recipe["data"]["mask_rate"] * length)
    masked = (torch.rand(samples, length).argsort() < count).flatten()
    if masked_head:
        return ids, masked.nonzero().flatten(), ids.flatten()[masked]
    return ids, ids.flatten().where(masked, NO_TARGET)


def padded_batch(recipe: dict[str, Any], lengths: list[int]) -> tuple[Tensor, ...]:
    """The same for a head on the masked tokens, padded to the longest line as a collator does."""
    settings = recipe["model"]
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    ids = torch.randint(settings["pad_token_id"] + 1, settings["vocab_size"], mask.shape)
    ids = ids.where(mask, settings["pad_token_id"])
    tokens = mask.flatten().nonzero().flatten()
    count = math.ceil(recipe["data"]["mask_rate"] * len(tokens))
    rows = tokens[torch.randperm(len(tokens))[:count]]
    return ids, rows, mask[:, None, None], ids.flatten()[rows]

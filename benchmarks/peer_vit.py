"""The peer's vision transformers: ViT from timm, and DINOv2 from transformers."""

from typing import Any

import torch
from torch import Tensor, nn

# The libraries are imported late, so that they add nothing to the memory of other workloads.


def vit(settings: dict[str, Any], shape: tuple[int, ...]) -> nn.Module:
    from timm.models.vision_transformer import VisionTransformer

    return VisionTransformer(
        img_size=(shape[1], shape[2]),
        in_chans=shape[0],
        patch_size=settings["patch_size"],
        num_classes=settings["classes"],
        embed_dim=settings["hidden_size"],
        depth=settings["num_hidden_layers"],
        num_heads=settings["num_attention_heads"],
        mlp_ratio=settings["intermediate_size"] / settings["hidden_size"],
        drop_path_rate=settings["drop_path"],
    )


class Dinov2(nn.Module):
    """Gives the logits alone. Its weights have the names that Lockstep's have."""

    def __init__(self, settings: dict[str, Any], shape: tuple[int, ...]) -> None:
        import transformers

        super().__init__()
        sizes = "num_hidden_layers hidden_size num_attention_heads patch_size mlp_ratio"
        options = {key: settings[key] for key in sizes.split()}
        config = transformers.Dinov2Config(image_size=shape[1], num_channels=shape[0], **options)
        self.dinov2 = transformers.Dinov2Model(config)
        self.dinov2.get_parameter("embeddings.mask_token").requires_grad_(False)
        self.classifier = nn.Linear(2 * config.hidden_size, settings["classes"])

    def forward(self, images: Tensor) -> Any:
        tokens = self.dinov2(images).last_hidden_state
        return self.classifier(torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1))

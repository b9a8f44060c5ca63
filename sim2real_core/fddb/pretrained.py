"""The frozen networks that training leans on. They download from the Hugging Face hub on first use."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

from sim2real_core.errors import Sim2RealError


@contextmanager
def _fetching(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, ValueError) as error:
        raise Sim2RealError(f"{name}: could not be loaded; the first run needs huggingface.co ({error})") from None


def critic_backbone(name: str) -> nn.Module:
    """A timm network's stages at a quarter and an eighth of the resolution."""
    import timm

    with _fetching(name):
        return (
            timm.create_model(name, pretrained=True, features_only=True, out_indices=(1, 2))
            .eval()
            .requires_grad_(False)
        )


def label_backbone(name: str) -> nn.Module:
    import transformers

    transformers.logging.disable_progress_bar()
    with _fetching(name):
        return transformers.Dinov2Backbone.from_pretrained(name, out_indices=(-4, -1))

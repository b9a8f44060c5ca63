"""The networks that training and evaluation lean on. They download from the Hugging Face hub on first use."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sim2real_core.errors import Sim2RealError


@contextmanager
def fetching(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, ValueError, ImportError) as error:
        cause = str(error).strip().splitlines()[0]
        raise Sim2RealError(f"{name}: could not be loaded; the first run needs huggingface.co ({cause})") from None


def _transformers() -> Any:
    import transformers

    transformers.logging.disable_progress_bar()
    return transformers


def stages(name: str, indices: tuple[int, ...]) -> tuple[nn.Module, list[int]]:
    """A timm network that gives its maps at 2, 4, 8… times less resolution (indices 0, 1, 2…), and their widths."""
    import timm

    with fetching(name):
        network: Any = timm.create_model(name, pretrained=True, features_only=True, out_indices=indices)
    return network, network.feature_info.channels()


def label_backbone(name: str) -> nn.Module:
    with fetching(name):
        return _transformers().Dinov2Backbone.from_pretrained(name, out_indices=(-4, -1))


def image_features(name: str, device: torch.device) -> tuple[Callable[[Tensor], Tensor], Callable[[bool], int]]:
    """A function from square images in [0, 1] to vectors, and the side that it wants for tiles or for whole frames."""
    with fetching(name):
        if name == "inception":
            from torchmetrics.image.fid import NoTrainInceptionV3

            inception = NoTrainInceptionV3("inception-v3-compat", ["2048"]).to(device)
            return lambda x: inception(x.mul(255).round().byte()), lambda _: 299
        model = _transformers().AutoModel.from_pretrained(name).to(device)
        processor = _transformers().AutoImageProcessor.from_pretrained(name)
    mean, deviation = (
        torch.tensor(x, device=device).view(3, 1, 1) for x in (processor.image_mean, processor.image_std)
    )
    run = getattr(model, "get_image_features", model)
    fixed = model.config.vision_config.image_size if hasattr(model.config, "vision_config") else 224
    any_size = model.config.model_type == "dinov2"
    return lambda x: run((x - mean) / deviation).pooler_output.flatten(
        1
    ), lambda tile: 126 if tile and any_size else fixed


def dense_prediction(
    name: str, task: Literal["segmentation", "depth"], device: torch.device
) -> Callable[[Tensor], Tensor]:
    """A function from a 3×H×W uint8 image to its K×H×W logits, or its 1×H×W disparity."""
    with fetching(name):
        library = _transformers()
        kind = library.AutoModelForDepthEstimation if task == "depth" else library.AutoModelForSemanticSegmentation
        model, processor = kind.from_pretrained(name).to(device), library.AutoImageProcessor.from_pretrained(name)

    @torch.no_grad()
    def predict(image: Tensor) -> Tensor:
        output = model(**processor(images=image, return_tensors="pt").to(device))
        maps = output.predicted_depth[:, None] if task == "depth" else output.logits
        return F.interpolate(maps.float(), image.shape[1:], mode="bilinear")[0].cpu()

    return predict


def clip_agreement(name: str, prompts: Sequence[str], device: torch.device) -> Callable[[Tensor], Tensor]:
    """A function from a 3×H×W uint8 image to its cosine with each prompt."""
    with fetching(name):
        library = _transformers()
        model, processor = (
            library.CLIPModel.from_pretrained(name).to(device),
            library.AutoProcessor.from_pretrained(name),
        )

    @torch.no_grad()
    def agree(image: Tensor) -> Tensor:
        output = model(**processor(text=list(prompts), images=image, padding=True, return_tensors="pt").to(device))
        return output.text_embeds @ output.image_embeds[0]

    return agree

"""What both ways of training FD-DB share: two stages, and the model that they end with."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from sim2real_core.fddb.config import IDENTITY
from sim2real_core.fddb.generator import Generator
from sim2real_core.fddb.recipes import Recipe
from sim2real_core.fddb.translator import FDDBTranslator
from sim2real_core.training.method import Method
from sim2real_core.training.pool import Pool, resized, to_batch

_CAMERA_TERMS = {
    "red": ("White balance, red", "×{:.2f}"),
    "green": ("White balance, green", "×{:.2f}"),
    "blue": ("White balance, blue", "×{:.2f}"),
    "exposure": ("Exposure", "{:+.2f} EV"),
    "contrast": ("Contrast", "×{:.2f}"),
    "saturation": ("Saturation", "×{:.2f}"),
    "blur": ("Blur", "{:.2f} px"),
    "grain": ("Grain", "{:.1%}"),
    "grain_size": ("Grain size", "{:.2f} px"),
}


class FDDBMethod(Method):
    kind = "fddb"
    result: Generator
    """The generator that is handed to the user."""

    def __init__(self, recipe: Recipe, renders: Pool, device: torch.device) -> None:
        super().__init__()
        self.device = device
        self.generator = Generator(recipe.generator)
        self.thumbnails = resized(renders, recipe.generator.edit.thumbnail)
        self.previews = [image[:, :720, :960] for image in renders.images[:3]]

    def parameters_for(self, renders: list[int]) -> Tensor:
        return self.generator.edit.predict(to_batch([self.thumbnails[index] for index in renders], self.device))

    def some_parameters(self) -> Tensor:
        return self.parameters_for(list(range(min(len(self.thumbnails), 64))))

    def export(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        return self.result.config.model_dump(), self.result.state_dict()

    def translator(self) -> FDDBTranslator:
        return FDDBTranslator(deepcopy(self.result), self.device)

    @torch.no_grad()
    def summary(self) -> str:
        if not self.result.config.use_edit:
            return "This recipe has no edit branch, so there are no camera settings to show."
        theta = self.some_parameters().cpu()
        lines = ["What the camera does to a typical render (and the range over most of them):"]
        for name, values in zip(IDENTITY, theta.quantile(torch.tensor([0.5, 0.05, 0.95]), dim=0).T, strict=True):
            title, unit = _CAMERA_TERMS[name]
            typical, low, high = (unit.format(value) for value in values.tolist())
            lines.append(f"  {title:<22}{typical:<10}({low} to {high})")
        return "\n".join(lines)

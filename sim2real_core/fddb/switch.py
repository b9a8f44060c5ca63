"""The sliding-window test that ends the paper's edit stage (section 3.7)."""

import torch
from torch import Tensor, nn

from sim2real_core.fddb.config import IDENTITY
from sim2real_core.fddb.recipes import Switch


class StageSwitch(nn.Module):
    """Settled means that the two halves of the window have near-equal means, several checks in a row."""

    history: Tensor
    seen: Tensor
    streak: Tensor

    def __init__(self, settings: Switch, losses: int) -> None:
        super().__init__()
        self.settings = settings
        self.register_buffer("history", torch.zeros(settings.window, len(IDENTITY) + losses))
        self.register_buffer("seen", torch.tensor(0))
        self.register_buffer("streak", torch.tensor(0))

    def settled(self, theta: Tensor, losses: Tensor) -> bool:
        """Record one step's mean parameters and its losses."""
        rule = self.settings
        self.history = torch.cat([self.history[1:], torch.cat([theta, losses]).detach()[None]])
        self.seen += 1
        if self.seen >= rule.window and self.seen % rule.every == 0:
            earlier, later = (half.mean(0) for half in self.history.chunk(2))
            drift, count = (later - earlier).abs(), len(theta)
            steady = (drift <= rule.absolute) | (drift <= rule.relative * earlier.abs())
            calm = steady[:count].float().mean() >= rule.parameter_share and (drift[count:] <= rule.loss).all()
            self.streak = (self.streak + 1) * calm
        return bool(self.streak >= rule.patience)

"""AdamW (Loshchilov and Hutter, 2017)."""

from __future__ import annotations

from typing import Any

from rushlight.optim._first_order import (
    Number,
)
from rushlight.optim.adam import Adam
from rushlight.optim.optimizer import ParamsT


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameter directly, without entering the gradient."""

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-3,
        betas: tuple[Number, Number] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            decoupled_weight_decay=True,
            maximize=maximize,
            foreach=foreach,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # The state may be that of a plain Adam.
        for options in self.param_groups:
            options["decoupled_weight_decay"] = True

"""Batch normalisation over all workers' shares of a batch, on gloo and on NCCL.

torch's SyncBatchNorm runs only on GPUs, and its converter replaces layers, which drops the
activations that timm fuses into them. Here each layer stays, and only its call of
`functional.batch_norm` is answered differently.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


def share_batch_statistics(network: nn.Module) -> None:
    """Make `network` train, in place, as if it saw the whole batch. Shares may be unequal.

    Every rank of the default process group must then run each training step. Evaluation needs
    no other rank.
    """
    for layer in network.modules():
        if isinstance(layer, _BATCH_NORMS):
            layer.forward = _sharing(layer.forward)  # type: ignore[method-assign,assignment]


def _sharing(forward: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    @torch.compiler.disable
    def shared_forward(inputs: Tensor) -> Tensor:
        with _RedirectBatchNorm():
            return forward(inputs)

    return shared_forward


class _RedirectBatchNorm(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        chosen = _batch_norm if func is functional.batch_norm else func
        return chosen(*args, **(kwargs or {}))


def _batch_norm(
    inputs: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if not training:
        return functional.batch_norm(inputs, running_mean, running_var, weight, bias, eps=eps)
    with torch.no_grad():
        mean, variance, count = _statistics(inputs)
        if running_mean is not None and running_var is not None:
            running_mean.lerp_(mean, momentum)
            running_var.lerp_(variance * count / (count - 1), momentum)
    return _Normalise.apply(inputs, weight, bias, mean, variance, count, eps)


def _statistics(inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each channel's mean, biased variance and number of values, over all workers."""
    precision = torch.promote_types(inputs.dtype, torch.float32)
    axes = _all_but_channels(inputs)
    count = inputs.numel() // inputs.shape[1]
    mean = inputs.sum(axes, dtype=precision) / count
    variance = (inputs - _by_channel(mean, inputs)).square_().sum(axes) / count
    # In float64, because subtracting the squared mean would cancel float32's digits.
    mean = mean.double()
    sums = count * torch.stack([torch.ones_like(mean), mean, variance + mean**2])
    distributed.all_reduce(sums)
    total = sums[0]
    mean = sums[1] / total
    variance = (sums[2] / total - mean**2).clamp_(min=0)
    return mean.to(precision), variance.to(precision), total.to(precision)


class _Normalise(torch.autograd.Function):
    """The gradient includes the inputs' effect on every worker's loss through the statistics."""

    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        mean: Tensor,
        variance: Tensor,
        count: Tensor,
        eps: float,
    ) -> Tensor:
        ctx.save_for_backward(inputs, weight, mean, (variance + eps).rsqrt(), count)
        return functional.batch_norm(inputs, mean, variance, weight, bias, eps=eps)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight, mean, inverse_std, count = ctx.saved_tensors
        gradient = gradients[0].to(mean.dtype)
        axes = _all_but_channels(inputs)
        centred = inputs - _by_channel(mean, inputs)
        # These two stay local: DistributedDataParallel combines parameters' gradients itself.
        for_bias = gradient.sum(axes)
        for_weight = (gradient * centred).sum(axes) * inverse_std
        sums = torch.stack([for_bias, for_weight])
        distributed.all_reduce(sums)
        through_mean = _by_channel(sums[0] / count, inputs)
        through_variance = _by_channel(sums[1] / count * inverse_std, inputs)
        scale = _by_channel(inverse_std if weight is None else inverse_std * weight, inputs)
        for_inputs = centred.mul_(-through_variance).add_(gradient).sub_(through_mean).mul_(scale)
        return (
            for_inputs.to(inputs.dtype),
            for_weight if ctx.needs_input_grad[1] else None,
            for_bias if ctx.needs_input_grad[2] else None,
            *[None] * 4,
        )


def _all_but_channels(inputs: Tensor) -> list[int]:
    return [0, *range(2, inputs.ndim)]


def _by_channel(values: Tensor, inputs: Tensor) -> Tensor:
    return values.view(1, -1, *[1] * (inputs.ndim - 2))

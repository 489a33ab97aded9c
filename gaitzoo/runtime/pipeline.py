"""A clip's way through a model in bounded memory: stages, pool and head."""

import copy
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from gaitzoo import layers
from gaitzoo.models import GaitModel, SilLang
from gaitzoo.runtime.chunks import Feeder, Step, plan
from gaitzoo.runtime.reach import reach_of
from gaitzoo.runtime.rewrite import Rewriter


class Pooling:
    """Pools features that arrive in chunks. This one keeps them all, as an unknown pool needs."""

    def __init__(self, pool: Any) -> None:
        self.pool = pool
        self.state: Any = ()

    def add(self, x: Tensor) -> None:
        self.state = (*self.state, x)

    def result(self) -> Tensor:
        return self.pool(torch.cat(self.state, 1))


class _Maximum(Pooling):
    def add(self, x: Tensor) -> None:
        peak = x.amax(1, keepdim=True)
        self.state = (torch.maximum(peak, *self.state) if self.state else peak,)


class _Softmax(Pooling):
    """A softmax over the clip is the mean of the chunks' softmaxes, weighted by their sums."""

    def add(self, x: Tensor) -> None:
        logits, values = self.pool.logits_and_values(x)
        mixed, log_sum = self.pool.mix(logits, values).to(logits), logits.logsumexp(1)[..., None]
        if self.state:
            before, log_sum_before = self.state
            mixed = before.lerp(mixed, (log_sum - log_sum_before).sigmoid().to(mixed.dtype))
            log_sum = log_sum.logaddexp(log_sum_before)
        self.state = mixed, log_sum

    def result(self) -> Tensor:
        return self.pool.project(self.state[0].to(self.pool.class_tokens))


class Route:
    """How a known model's clips can be cut up. ``start`` begins one."""

    def __init__(self, model: GaitModel, rewriter: Rewriter) -> None:
        self.model: GaitModel = rewriter(model)
        self.steps: list[Step] = plan(model.stages, rewriter)
        self.pooling = _pooling(model.pool, rewriter)

    def start(self, values: int) -> "Pipeline":
        """Begin a clip, whose blocks each take about so many values at once."""
        return Pipeline(self, values)

    def finish(self, parts: Tensor, clips: Tensor | None) -> Tensor:
        """Pooled ``[1, P, C]`` -> ``[1, P, D]``. SilLang's language model needs the whole clip."""
        model = self.model
        if isinstance(model, SilLang):
            parts = model.fusion(parts, model.language(model.tokenizer(clips)), None)
        return model.head(parts)


class Pipeline:
    """One clip on its way through the stages, and into the pool."""

    def __init__(self, route: Route, values: int) -> None:
        self.feeders = [Feeder(step, values) for step in route.steps]
        self.pooling = route.pooling(route.model.pool)

    def push(self, x: Tensor, coming: int, index: int = 0) -> None:
        """Take the next frames ``[1, t, H, W, C]``. With none ``coming``, the clip ends."""
        if index == len(self.feeders):
            self.pooling.add(x)
            return
        for y, following in self.feeders[index].push(x, coming):
            self.push(y, following, index + 1)

    def fork(self) -> Self:
        """Return a pipeline that goes on from here, and leaves this one as it is."""
        twin = copy.copy(self)
        twin.feeders = [feeder.fork() for feeder in self.feeders]
        twin.pooling = copy.copy(self.pooling)
        return twin


def _pooling(pool: nn.Module, rewriter: Rewriter) -> Callable[[nn.Module], Pooling]:
    if type(pool) is layers.MaxOverTime and rewriter.known(pool):
        return _Maximum
    if type(pool) is layers.LongRangeMixer and rewriter.known.throughout(pool):
        by_frame = type(pool.key) is type(pool.value) is layers.PartLinear
        return _Softmax if by_frame and reach_of(pool.parts) == layers.Reach() else Pooling
    return Pooling

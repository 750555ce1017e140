"""A model, a method and its optimiser, put together on a device, and the step that trains them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler

from oodbench.methods.base import Method
from oodbench.methods.context import Context, DeviceImages
from oodbench.models.batchnorm import MomentumGrid, batchnorm_layers, set_momentum
from oodbench.models.classifier import Classifier
from oodbench.protocol.hashing import seed
from oodbench.training import state
from oodbench.training.device import autocast, random_streams, seed_everything
from oodbench.training.recipe import Recipe
from oodbench.training.schedule import RateSchedule


class Learner:
    """Build and use it inside `device.configured`."""

    def __init__(
        self, recipe: Recipe, momenta: Sequence[float], device: torch.device, precision: str
    ) -> None:
        assert recipe.method.snapshot is not None
        method_class = recipe.method.snapshot.load()
        if recipe.model.code is not None:
            from oodbench.models.zoo import register_shipped

            register_shipped(recipe.model.name, recipe.model.code)
        split, shares = recipe.split, recipe.method.shares
        self.device, self.precision = device, precision

        seed_everything("weights", *recipe.seed_names)
        self.model = Classifier(recipe.model, len(split.categories))
        self.model.to(device, non_blocking=True, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.layers = batchnorm_layers(self.model)
        set_momentum(self.layers, float(recipe.settings["bn_momentum"]))
        # A method that can share takes this route even when alone, so that its bits are the same either way.
        shares_momentum = self.layers and "bn_momentum" in recipe.shares
        self.grid = MomentumGrid(self.layers, momenta) if shares_momentum else None

        self.progress = torch.zeros((), device=device)
        self.loss_sum = torch.zeros((), device=device)
        self.forwarded = 0
        self.context = Context(
            train=DeviceImages(split.train, device),
            model=self.model,
            category_count=len(split.categories),
            condition_count=len(split.conditions),
            batch_size=recipe.batch_size,
            generator=torch.Generator().manual_seed(seed("method", *recipe.seed_names)),
            device=device,
            trial=split.trial,
            _protocol=recipe.protocol,
            _seed_names=recipe.seed_names,
            _epochs=None if "epochs" in shares else int(recipe.settings["epochs"]),
            _progress=None if "epochs" in shares else self.progress,
        )
        self.inputs = [self.context, self.context.train, *vars(self.context.train).values()]

        seed_everything("training", *recipe.seed_names)
        self.method: Method = method_class.__new__(method_class)
        vars(self.method).update(recipe.settings, context=self.context)
        method_class.__init__(self.method)
        self.method.setup(self.context)
        self.optimizer = self.method.optimizer(self._adopt_kept_state())
        self.schedule = RateSchedule(self.method, self.optimizer, recipe.protocol, self.kept(LRScheduler))

    def kept(self, kind: type) -> list[Any]:
        """The objects of one kind that the method holds, the model's own apart."""
        skip = [*self.inputs, *self.model.modules(), *self.model.parameters()]
        return [value for value in state.reachable(self.method, skip) if isinstance(value, kind)]

    def _adopt_kept_state(self) -> list[nn.Parameter]:
        """Move what `setup` made to the device, and give the parameters for the main optimiser."""
        for module in self.kept(nn.Module):
            module.to(self.device)
        for tensor in self.kept(Tensor):
            if tensor.device != self.device:
                moved = tensor.detach().to(self.device).requires_grad_(tensor.requires_grad)
                torch.utils.swap_tensors(
                    tensor,
                    nn.Parameter(moved, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else moved,
                )
        taken = {id(parameter) for parameter in held_parameters(self.kept(torch.optim.Optimizer))}
        return [
            each for each in (*self.model.parameters(), *self.kept(nn.Parameter)) if id(each) not in taken
        ]

    def epoch_batches(self, epoch: int) -> list[Tensor]:
        """On the device, after one transfer."""
        batches = [torch.as_tensor(batch, dtype=torch.int64) for batch in self.method.batches(epoch)]
        if not batches or any(batch.ndim != 1 or not len(batch) for batch in batches):
            raise ValueError("`batches` must give at least one batch, each a non-empty list of indices")
        return list(torch.cat(batches).to(self.device).split([len(batch) for batch in batches]))

    def set_progress(self, progress: float) -> None:
        self.progress.fill_(progress)
        self.schedule.apply(progress)

    def step(self, indices: Tensor) -> None:
        """One update. Nothing in it waits for the device."""
        batch = self.context.batch(indices)
        with self._watching_passes():
            with self.autocast():
                loss = self.method.loss(self.model, batch)
            if not isinstance(loss, Tensor) or loss.numel() != 1:
                raise TypeError(f"`loss` must return a scalar tensor, not {getattr(loss, 'shape', loss)}")
            loss.backward()
            self.schedule.step_optimizer()
            with self.autocast():
                self.method.after_step(self.model, batch)
        self.optimizer.zero_grad()
        self.loss_sum += loss.detach().reshape(())

    @contextmanager
    def _watching_passes(self) -> Iterator[None]:
        def passed(network: nn.Module, inputs: tuple[Tensor], features: Tensor) -> None:
            if network is not self.model.network:  # a copy that the method made
                return
            self.forwarded += len(features)
            if self.grid is not None:
                if not self.layers[0].training:
                    raise RuntimeError(
                        "a step runs BN in inference mode, so 'bn_momentum' cannot be in `shares`"
                    )
                if self.layers[0].track_running_stats:
                    self.grid.blend()

        with self.model.network.register_forward_hook(passed):
            yield

    def autocast(self) -> torch.autocast:
        return autocast(self.device, self.precision)

    def _live(self) -> list[Any]:
        streams = [self.context.generator, *random_streams(self.device)]
        rows = {} if self.grid is None else self.grid.rows
        return [self.model, self.method, self.optimizer, self.loss_sum, self.progress, streams, rows]

    def capture(self) -> state.State:
        return state.capture(self._live(), self.inputs)

    def restore(self, saved: state.State) -> None:
        state.restore(self._live(), self.inputs, saved, self.device)

    @contextmanager
    def scoring(self, bn_momentum: float, finish: bool) -> Iterator[None]:
        """Inside, the model is ready to be scored. Afterwards the training goes on as if it had not been."""
        saved = self.capture()
        if self.grid is not None:
            self.grid.apply(bn_momentum)
            set_momentum(self.layers, bn_momentum)
        if finish:
            with self.autocast():
                self.method.finish(self.model)
        for module in (self.model, *self.kept(nn.Module)):
            module.eval()
        try:
            yield
        finally:
            self.restore(saved)


def held_parameters(optimizers: Sequence[torch.optim.Optimizer]) -> list[Tensor]:
    return [each for optimizer in optimizers for group in optimizer.param_groups for each in group["params"]]

"""What every method must do, whatever it is for. Each check takes a real recipe and runs it in miniature."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import msgspec
import torch
from torch import Tensor

from oodbench.checks.failure import CheckFailed
from oodbench.checks.miniature import complete, final_outputs, readout, shrink, started
from oodbench.errors import explain
from oodbench.methods.info import MethodInfo
from oodbench.runner.options import Options
from oodbench.runner.plan import plan_case
from oodbench.runner.scenarios import Variant, select_scenarios
from oodbench.runner.values import TunedValues
from oodbench.training import checkpoints
from oodbench.training.learner import held_parameters
from oodbench.training.loop import Position
from oodbench.training.recipe import Recipe

EPOCHS = 3


def outputs(recipe: Recipe, precision: str = "float32") -> Tensor:
    with started(recipe, precision) as training:
        complete(training)
        return final_outputs(training)


def finite_loss(recipe: Recipe) -> None:
    """The loop itself refuses a loss or a prediction that is not finite."""
    for precision in ("float32", "bfloat16"):
        outputs(shrink(recipe, epochs=1), precision)


def same_result_twice(recipe: Recipe) -> None:
    if not torch.equal(*(outputs(shrink(recipe, epochs=EPOCHS)) for _ in range(2))):
        raise CheckFailed(
            "two runs gave different predictions. Draw random numbers from self.context.generator or from "
            "the global generators, and keep state on self, not in the module or the class."
        )


def resume_equals_unbroken_run(recipe: Recipe) -> None:
    recipe = shrink(recipe, epochs=EPOCHS)
    with tempfile.TemporaryDirectory() as folder:
        paths: list[Path] = []
        with started(recipe, "float32") as unbroken:

            def save() -> None:
                paths.append(Path(folder, str(len(paths))))
                notes = msgspec.to_builtins(unbroken.saved_position())
                checkpoints.save(paths[-1], unbroken.learner.capture(), notes)

            complete(unbroken, save)
            expected = final_outputs(unbroken)
        for path in {paths[0], paths[len(paths) // 2]}:
            with started(recipe, "float32") as resumed:
                resumed.learner.restore(checkpoints.read_state(path))
                resumed.position = msgspec.convert(checkpoints.read_notes(path), Position)
                complete(resumed)
                if not torch.equal(expected, final_outputs(resumed)):
                    raise CheckFailed(
                        f"a run resumed after step {int(path.name) + 1} differs from an unbroken one. Keep "
                        "all state on self, not in a closure, the module or the class."
                    )


def tiny_batches(recipe: Recipe) -> None:
    """Batches of two images, and a training set smaller than one batch."""
    for batch_size in (2, 64):
        outputs(shrink(recipe, batch_size=batch_size, epochs=1))


def every_gradient_has_an_optimiser(recipe: Recipe) -> None:
    with started(shrink(recipe, epochs=EPOCHS), "float32") as training:
        learner, leaves = training.learner, {}
        loss_of = learner.method.loss

        def watched(*arguments: object) -> Tensor:
            loss = loss_of(*arguments)  # type: ignore[arg-type]
            nodes = [loss.grad_fn]
            seen = set(nodes)
            for node in nodes:
                if (leaf := getattr(node, "variable", None)) is not None:
                    leaves[id(leaf)] = leaf
                fresh = {parent for parent, _ in getattr(node, "next_functions", ())} - seen
                seen |= fresh
                nodes += fresh
            return loss

        vars(learner.method)["loss"] = watched
        complete(training)
        kept = learner.kept(Tensor)
        held = {
            id(each) for each in held_parameters([learner.optimizer, *learner.kept(torch.optim.Optimizer)])
        }
        # A tensor made within one step, such as the dummy scale of IRM, is no parameter.
        trained = [
            each
            for each in leaves.values()
            if isinstance(each, torch.nn.Parameter) or id(each) in map(id, kept)
        ]
        trained += [each for each in kept if each.is_leaf and each.grad is not None]
        if orphans := [tuple(each.shape) for each in trained if id(each) not in held]:
            raise CheckFailed(
                f"parameters of shapes {orphans[:4]} get a gradient, but no optimiser holds them. Make "
                "modules and nn.Parameters in `setup`, keep them on self, and use every parameter that "
                "`optimizer` is given."
            )


def prediction_depends_on_its_own_image(recipe: Recipe) -> None:
    with started(shrink(recipe, epochs=1)) as training:
        complete(training)
        learner, images = training.learner, training.evaluator.on_device["ood"].images(slice(None))

        def predict(batches: list[Tensor]) -> Tensor:
            with learner.scoring(training.readouts[0].bn_momentum, finish=True), torch.no_grad():
                return torch.cat([learner.method.predict(learner.model, batch) for batch in batches])

        together = predict([images])
        changed = torch.cat([images[:1], 1 - images[1:]])
        if not torch.allclose(together[0], predict([changed])[0], rtol=1e-7, atol=1e-9) or not torch.allclose(
            together, predict(list(images.flip(0).split(1))).flip(0), rtol=1e-7, atol=1e-9
        ):
            raise CheckFailed(
                "an image's prediction changes with the images beside or before it. `predict` must not "
                "adapt to the test batch, keep state or draw random numbers."
            )


def sharing_changes_nothing(recipe: Recipe) -> None:
    """Without the protocol's schedule, since `epochs` is shared only at a constant learning rate."""
    recipe = replace(shrink(recipe, epochs=EPOCHS), protocol=replace(recipe.protocol, warm_up_fraction=None))
    other = {"epochs": 1, "bn_momentum": 0.5}
    changes = {name: other[name] for name in recipe.shares}
    if not changes:
        return
    with started(recipe, "float32", readout(recipe, **changes)) as training:
        shared = complete(training)[training.readouts[1]].weights
    with started(replace(recipe, settings=recipe.settings | changes), "float32") as training:
        (alone,) = complete(training).values()
    if not all(torch.equal(tensor, shared[name]) for name, tensor in alone.weights.items()):
        raise CheckFailed(
            "a case read off a shared training differs from one trained alone. Narrow `shares`."
        )


CHECKS: dict[str, Callable[[Recipe], None]] = {
    check.__name__: check
    for check in (
        finite_loss,
        same_result_twice,
        resume_equals_unbroken_run,
        tiny_batches,
        every_gradient_has_an_optimiser,
        prediction_depends_on_its_own_image,
        sharing_changes_nothing,
    )
}


def default_recipe(method: MethodInfo, tuned: TunedValues) -> Recipe:
    options, variant = Options(), Variant(method)
    scenario = next(select_scenarios(options))
    return plan_case(variant, scenario, 0, tuned.resolve(variant, scenario), options).recipe


def run_check(name: str, recipe: Recipe) -> None:
    try:
        CHECKS[name](recipe)
    except CheckFailed as error:
        raise CheckFailed(f"{recipe.method.name} fails {name}: {error}") from None
    except Exception as error:
        raise CheckFailed(f"{explain(error)}\n{recipe.method.name} fails {name}.") from error


def check_all(recipe: Recipe) -> None:
    for name in CHECKS:
        run_check(name, recipe)

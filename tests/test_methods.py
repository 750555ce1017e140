"""The built-in methods against the paper, written out again with nothing but tensor arithmetic."""

import pytest
import torch
import torch.nn.functional as F
from small_runs import recipe_of

from oodbench.checks.miniature import complete, started


def features(state, x, momentum):
    """The authors' network. With no momentum, BN is in inference mode."""

    def bn(name, x):
        axes, shape = [0, *range(2, x.ndim)], (1, -1, *[1] * (x.ndim - 2))
        mean, variance = state[f"{name}.running_mean"], state[f"{name}.running_var"]
        if momentum is not None:
            state[f"{name}.running_mean"] = momentum * mean + (1 - momentum) * x.detach().mean(axes)
            state[f"{name}.running_var"] = momentum * variance + (1 - momentum) * x.detach().var(axes)
            mean, variance = x.mean(axes), x.var(axes, correction=0)
        x = (x - mean.view(shape)) / (variance.view(shape) + 1e-3).sqrt()
        return x * state[f"{name}.weight"].view(shape) + state[f"{name}.bias"].view(shape)

    def conv(name, x):
        return F.conv2d(x, state[f"{name}.weight"], padding="same")

    x = bn("stem_bn", conv("stem", x)).relu()
    x = F.max_pool2d(F.pad(x, (0, 1, 0, 1)), 3, stride=2)  # "same" padding of an even length
    for block in (f"blocks.{number}" for number in range(8)):
        y = bn(f"{block}.bn1", conv(f"{block}.conv1", x)).relu()
        y = bn(f"{block}.bn2", conv(f"{block}.conv2", y))
        x = (y + (conv(f"{block}.shortcut", x) if y.shape != x.shape else x)).relu()
    return bn("dense_bn", x.mean((2, 3)) @ state["dense.weight"].T).relu()


def train_by_the_paper(state, images, labels, steps, lr, momentum, lam, is_quick, weight_decay):
    """`is_quick` adds that protocol's schedule and normalisation of the partners."""
    names = [name for name in state if name.endswith(("weight", "bias"))]
    moments, losses = dict.fromkeys(names, (0, 0)), []
    for step, (batch, partners) in enumerate(steps, 1):
        weights = [state[name].requires_grad_() for name in names]
        own = features(state, images[batch], momentum)
        logits = own @ state["head.weight"].T + state["head.bias"]
        loss = (logits.logsumexp(1) - logits[range(len(batch)), labels[batch]]).mean()
        if lam:
            other = features(dict(state), images[partners[batch]], momentum if is_quick else None)
            loss = loss + lam * (own - other).square().sum(1).sqrt().mean()
        losses.append(loss.item())
        progress = (step - 1) / len(steps)
        rate = lr * min(1, (progress + 0.001) / 0.05, (1 - progress) / 0.95) if is_quick else lr
        for name, gradient in zip(names, torch.autograd.grad(loss, weights), strict=True):
            first, second = moments[name]
            first, second = moments[name] = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
            update = first / (1 - 0.9**step) / ((second / (1 - 0.999**step)).sqrt() + 1e-7)
            decay = weight_decay if gradient.ndim > 1 else 0
            state[name] = state[name].detach() * (1 - rate * decay) - rate * update
    return losses


def plain_names(state):
    return {name.removeprefix("network."): value.clone() for name, value in state.items()}


@pytest.mark.parametrize(
    ("protocol", "method", "settings", "epochs", "momentum", "lam"),
    [
        ("paper", "baseline", {"epochs": 2}, 2, 0.99, 0),
        ("paper", "invariance_loss", {"lam": 0.3, "epochs": 2}, 2, 0.99, 0.3),
        ("paper", "three_together", {"lam": 0.3, "bn_momentum": 0.5, "epochs": 3}, 3, 0.5, 0.3),
        ("quick", "baseline", {}, 2, 0.99, 0),
        ("quick", "late_stopping", {"weight_decay": 0.2}, 6, 0.99, 0),
        ("quick", "tuned_bn", {"bn_momentum": 0.1}, 2, 0.1, 0),
        ("quick", "invariance_loss", {"lam": 0.3}, 2, 0.99, 0.3),
        ("quick", "three_together", {"lam": 0.3, "bn_momentum": 0.5, "epochs": 3}, 3, 0.5, 0.3),
    ],
)
def test_losses_and_updates_follow_the_paper(
    short_protocol, protocol, method, settings, epochs, momentum, lam
):
    recipe = recipe_of(
        method, options={"protocol": protocol, "dataset": "toys-orientations"}, lr=1e-3, **settings
    )
    with started(recipe) as training:
        learner, steps, losses = training.learner, [], []
        state, loss_of = plain_names(learner.model.state_dict()), type(learner.method).loss

        def watch(model, batch):
            steps.append((batch.indices, getattr(learner.method, "partners", batch.indices).clone()))
            losses.append(loss_of(learner.method, model, batch))
            return losses[-1]

        learner.method.loss = watch
        (result,) = complete(training).values()
    images = torch.tensor(recipe.split.train.load(), dtype=torch.float64).permute(0, 3, 1, 2) / 255
    labels = torch.tensor(recipe.split.train.categories)
    expected = train_by_the_paper(
        state,
        images,
        labels,
        steps,
        1e-3,
        momentum,
        lam,
        protocol == "quick",
        settings.get("weight_decay", 0),
    )

    visits = torch.cat([batch for batch, _ in steps]).view(epochs, -1)
    assert visits.sort().values.tolist() == [list(range(72))] * epochs
    assert [loss.item() for loss in losses] == pytest.approx(expected, rel=1e-8)
    for name, found in plain_names(result.weights).items():
        if found.is_floating_point():
            torch.testing.assert_close(found, state[name], rtol=1e-7, atol=1e-8, msg=name)


def test_partners_are_a_permutation_within_each_category_redrawn_at_the_interval():
    with started(recipe_of("invariance_loss", redraw_every=2)) as training:
        method, drawn = training.learner.method, []
        for epoch in range(4):
            method.batches(epoch)
            drawn.append(method.partners.tolist())
    categories = method.context.train.categories
    assert drawn[0] == drawn[1] != drawn[2] == drawn[3]
    for partners in drawn:
        assert sorted(partners) == list(range(72)) != partners
        assert torch.equal(categories[partners], categories)


@pytest.mark.parametrize(("protocol", "epochs"), [("quick", [12, 36, 36]), ("paper", [100, 1000, 1000])])
def test_late_stopping_trains_as_long_as_the_protocol_says(protocol, epochs):
    options = {"protocol": protocol, "dataset": "toys-orientations", "train_size": 1200}
    if protocol == "quick":
        options = {"train_size": 1800}
    methods = ("baseline", "late_stopping", "three_together")
    assert [recipe_of(method, options=options).settings["epochs"] for method in methods] == epochs

"""The methods under baselines/, against values worked by hand from their papers."""

import math
from types import SimpleNamespace

import pytest
import torch
from small_runs import recipe_of
from torch import nn

import oodbench
from oodbench.checks.miniature import complete, started
from oodbench.methods.registry import find_method

LN2, LN3 = math.log(2), math.log(3)


class Passing(nn.Module):
    """An image is its own features, and the first two of those are the logits."""

    def features(self, images):
        return images

    def classify(self, features):
        return features[:, :2]

    forward = classify


class Rows(SimpleNamespace):
    def __len__(self):
        return len(self.categories)


def set_up(name, rows, categories, conditions, progress=0.0, model=None, **settings):
    """A method on a training set that is one batch, and that batch."""
    info, rows = find_method(name), torch.tensor(rows)
    labels = torch.tensor(categories), torch.tensor(conditions)
    method = info.snapshot.load()()
    vars(method).update({key: each.default for key, each in info.settings.items()} | settings)
    method.context = SimpleNamespace(
        train=Rows(categories=labels[0], conditions=labels[1], images=rows.__getitem__),
        model=model,
        device="cpu",
        category_count=2,
        condition_count=max(conditions) + 1,
        feature_width=rows.shape[1],
        batch_size=len(rows),
        shuffled_batches=lambda epoch: [],
    )
    method.setup(method.context)
    return method, oodbench.Batch(rows, *labels, torch.arange(len(rows)), torch.tensor(progress))


def test_group_dro_weights_cells_by_the_exponential_of_their_summed_losses():
    # The first cell's two losses are ln 2, and the second's one is ln 4.
    method, batch = set_up("group_dro", [[0.0, 0], [0, 0], [LN3, 0]], [0, 0, 1], [0, 0, 1], eta=1.0)
    assert method.loss(Passing(), batch).item() == pytest.approx((2 * LN2 + 4 * 2 * LN2) / 6)
    assert method.loss(Passing(), batch).item() == pytest.approx((4 * LN2 + 16 * 2 * LN2) / 20)


def test_coral_takes_the_mean_distance_between_covariances():
    # In the last feature the variances are 2, 8 and 0. The fourth condition has too few images for one.
    rows = [[0.0, 0, value] for value in (0, 2, 5, 9, 1, 1, 7)]
    method, batch = set_up("coral", rows, [0] * 7, [0, 0, 1, 1, 2, 2, 3], weight=10.0)
    assert method.loss(Passing(), batch).item() == pytest.approx(LN2 + 10 * (36 + 4 + 64) / 3 / (4 * 3**2))


@pytest.mark.parametrize(("progress", "weight"), [(0.4, 1), (0.5, 10)])
def test_irm_multiplies_the_slopes_of_different_images(progress, weight):
    # At logits (ln 3, 0) the slope is -ln 3 / 4 for category 0, and 3 ln 3 / 4 for category 1.
    method, batch = set_up("irm", [[LN3, 0]] * 4, [0, 1, 0, 0], [0, 0, 1, 1], progress)
    risk, penalty = (3 * math.log(4 / 3) + math.log(4)) / 4, (-3 / 16 + 1 / 16) * LN3**2 / 2
    assert method.loss(Passing(), batch).item() == pytest.approx((risk + weight * penalty) / weight, rel=1e-5)


def test_mixup_blends_images_and_labels_alike():
    method, batch = set_up("mixup", [[2 * LN3, 0], [-2 * LN3, 0]], [0, 1], [0, 0])
    method.blends.fill_(0.75)  # the logits become (ln 3, 0) and (-ln 3, 0)
    assert method.loss(Passing(), batch).item() == pytest.approx(0.75 * math.log(4 / 3) + 0.25 * math.log(4))


def test_mixup_draws_its_blends_from_a_beta_distribution():
    method, _ = set_up("mixup", [[0.0]] * 40000, [0] * 40000, [0] * 40000, alpha=0.5)
    method.batches(0)
    assert method.blends.var().item() == pytest.approx(1 / (4 * (2 * 0.5 + 1)), abs=0.005)


def test_supervised_contrastive_averages_over_the_images_with_a_positive():
    rows = [[0.0, 0, 3, 0], [0, 0, 1, 0], [0, 0, 0, 2]]
    method, batch = set_up("supervised_contrastive", rows, [0, 0, 1], [0, 0, 0], temperature=0.5, weight=3.0)
    method.projection = nn.Identity()
    assert method.loss(Passing(), batch).item() == pytest.approx(LN2 + 3 * math.log(1 + math.exp(-2)))


def test_weight_averaging_takes_the_mean_from_its_start_and_then_recomputes():
    model, seen = nn.Linear(1, 1, bias=False), []
    method, batch = set_up("weight_averaging", [[0.0]], [0], [0], model=model, start=0.4)
    method.context.recompute_batchnorm = lambda: seen.append(model.weight.item())
    for step, weight in enumerate([100, 50, 1, 2, 6]):
        nn.init.constant_(model.weight, weight)
        batch.progress.fill_(step / 5)
        method.after_step(model, batch)
    method.finish(model)
    assert seen == [pytest.approx(3)]


def test_precise_bn_has_the_baselines_weights_and_the_training_sets_statistics():
    with started(recipe_of("baseline", epochs=2)) as training:
        (baseline,) = complete(training).values()
    with started(recipe_of("precise_bn", epochs=2)) as training:
        (precise,) = complete(training).values()
        stem = training.learner.model.network.stem(training.learner.context.train.images(slice(None)))
    assert torch.equal(precise.weights["head.weight"], baseline.weights["head.weight"])
    torch.testing.assert_close(precise.weights["network.stem_bn.running_mean"], stem.mean((0, 2, 3)))
    assert precise.scores.ood_accuracy == baseline.scores.ood_accuracy_recomputed


def test_crm_trains_over_the_seen_cells_and_extrapolates_to_the_other():
    # A row is two category scores and two condition scores. The cell (1, 1) is unseen.
    rows = [[LN2, 0, LN2, 0], [LN2, 0, 0, LN2], [0, LN2, LN2, 0]]
    method, batch = set_up("crm", rows, [0, 0, 1], [0, 1, 0])
    method.condition_head = lambda features: features[:, 2:]
    # The cells' exponentials are (4, 2, 2, 1), (2, 4, 1, 2) and (2, 1, 4, 2): 8, 7 and 7 over the seen ones.
    assert method.loss(Passing(), batch).item() == pytest.approx((LN2 + 2 * math.log(7 / 4)) / 3)
    method.finish(Passing())
    sums = torch.tensor([4 / 8 + 4 / 7, 2 / 8 + 5 / 7, 2 / 8 + 5 / 7, 1 / 8 + 4 / 7])
    torch.testing.assert_close(method.extrapolated.exp(), sums)
    cells = torch.tensor([1, 2, 2, 4]) / sums
    unseen = torch.tensor([[0, LN2, 0, LN2]])
    torch.testing.assert_close(method.predict(Passing(), unseen).exp(), cells.view(1, 2, 2).sum(2))


def test_cell_alignments_margin_favours_the_categories_seen_in_a_condition():
    # Condition 0 shows both categories, and condition 1 only the first.
    method, batch = set_up(
        "cell_alignment", [[0.0, 0]] * 3, [0, 1, 0], [0, 0, 1], model=Passing(), margin=LN3
    )
    assert method.loss(Passing(), batch).item() == pytest.approx((2 * LN2 + math.log(4 / 3)) / 3)


def test_cell_alignments_spread_has_the_value_and_gradient_of_the_distance_between_cell_means():
    rows = torch.randn(8, 3, generator=torch.Generator().manual_seed(0)).requires_grad_()
    method, _ = set_up("cell_alignment", rows.tolist(), [0] * 4 + [1] * 4, [0, 0, 1, 1] * 2, model=Passing())
    cells = ((rows - rows.mean(0)) / rows.std(0, correction=0)).view(2, 2, 2, 3).mean(2)
    expected = (cells - cells.mean(1, keepdim=True)).square().mean().sqrt()
    found = method.spread(rows, method.membership)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=0)
    torch.testing.assert_close(
        *(torch.autograd.grad(each, rows) for each in (found, expected)), rtol=1e-3, atol=1e-5
    )


def test_cell_alignment_takes_all_eight_blocks_and_the_features():
    with started(recipe_of("cell_alignment")) as training:
        assert training.learner.method.layer_mean.count_nonzero(0).tolist() == [2, 2, 2, 4, 4, 8, 8, 16, 128]


def test_the_open_entry_mirrors_about_half_of_the_images_and_changes_nothing_else(monkeypatch):
    entry = oodbench.load_method("cell_alignment_open")
    monkeypatch.setattr(entry.__base__, "loss", lambda self, model, batch: batch.images)
    method, image = entry(), torch.tensor([[[1.0, 2], [3, 4]]])
    shown = method.loss(None, Rows(images=image.expand(1000, 1, 2, 2), categories=range(1000)))
    kinds, counts = shown.flatten(1).unique(dim=0, return_counts=True)
    assert kinds.tolist() == [[1, 2, 3, 4], [2, 1, 4, 3]]
    assert counts.min() > 400

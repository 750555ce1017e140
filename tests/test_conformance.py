"""Each conformance check catches its fault. `pytest benchmarks` puts the board's methods through them all."""

import pytest
from small_runs import EXAMPLE, NETWORK_CHANGES, recipe_of, write_method

from oodbench.checks import conformance
from oodbench.checks.failure import CheckFailed
from oodbench.checks.uses import detected_uses

FAULTS = [
    ("finite_loss", "def loss(self, m, b):\n    return (-super().loss(m, b)).log()"),
    ("same_result_twice", "def loss(self, m, b):\n    return super().loss(m, b) * os.urandom(1)[0]"),
    (
        "resume_equals_unbroken_run",
        """
        def setup(self, context):
            counter = iter(range(1, 99))
            self.tick = lambda: next(counter)
        def loss(self, m, b):
            return super().loss(m, b) * self.tick()
        """,
    ),
    ("tiny_batches", "def loss(self, m, b):\n    return m(b.images)[5].sum()"),
    (
        "every_gradient_has_an_optimiser",
        """
        def loss(self, m, b):
            if not hasattr(self, "late"):
                self.late = torch.nn.Linear(9, 9)
            return F.cross_entropy(self.late(m(b.images)), b.categories)
        """,
    ),
    ("every_gradient_has_an_optimiser", "def optimizer(self, p):\n    return torch.optim.SGD(p[1:], 0.1)"),
    ("prediction_depends_on_its_own_image", "def predict(self, m, x):\n    return m(x) - m(x).mean(0)"),
    (
        "prediction_depends_on_its_own_image",
        """
        def predict(self, m, x):
            self.seen = getattr(self, "seen", 0) + len(x)
            return m(x) + self.seen
        """,
    ),
    (
        "sharing_changes_nothing",
        "shares = ('epochs',)\ndef loss(self, m, b):\n    return super().loss(m, b) ** self.epochs",
    ),
]


@pytest.mark.parametrize(("check", "body"), FAULTS, ids=[check for check, _ in FAULTS])
def test_a_fault_fails_its_check(check, body):
    with pytest.raises(CheckFailed, match=f"faulty fails {check}"):
        conformance.run_check(check, recipe_of(write_method("faulty", body)))


def test_the_advanced_example_conforms_and_is_seen_to_use_condition_labels():
    recipe = recipe_of(EXAMPLE)
    conformance.check_all(recipe)
    assert detected_uses(recipe) == {"condition-labels"}
    assert not detected_uses(recipe_of("invariance_loss"))


@pytest.mark.parametrize(
    ("change", "counts"),
    [
        *((change, True) for change in NETWORK_CHANGES.values()),
        ("head = torch.nn.Sequential(torch.nn.Linear(128, 5), torch.nn.Linear(5, 9))", False),
        ("network.projection = torch.nn.Linear(128, 5)", False),
        ("network.stem.weight.data.mul_(2)", False),
    ],
    ids=[*NETWORK_CHANGES, "head", "side branch", "initial weights"],
)
def test_a_change_counts_if_it_lies_between_the_image_and_the_features(change, counts):
    method = write_method("changing", f"def setup(self, context):\n    context.model.{change}")
    assert ("changed-network" in detected_uses(recipe_of(method))) == counts


def test_a_module_joins_the_main_optimiser_unless_it_has_its_own():
    from oodbench.checks.miniature import started
    from oodbench.training.learner import held_parameters

    with started(recipe_of(EXAMPLE)) as training:
        method, main = training.learner.method, set(held_parameters([training.learner.optimizer]))
    assert main >= set(method.head.parameters())
    assert main.isdisjoint(method.adversary.parameters())

"""The two budgets under which methods are compared."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import median
from typing import Literal

from oodbench.errors import unknown
from oodbench.protocol.settings import Value

TUNING_TRIAL = 0
REPORTED_TRIALS = (1, 2, 3, 4, 5)
BN_MOMENTA = (0.99, 0.9, 0.5, 0.1, 0.01)  # TensorFlow's convention: the share of the old average that stays
FIRST_STEP_PROGRESS = 0.001  # added during the warm-up, so that the first step's learning rate is not zero

Presets = dict[str, tuple[Value, tuple[Value, ...]]]
ModelKind = Literal["sakai_resnet", "other", "pretrained"]


def batch_sizes(images: int, batch_size: int) -> list[int]:
    """The sizes of an epoch's batches. A last batch of one image, which BN refuses, joins the one before."""
    whole, rest = divmod(images, batch_size)
    if rest == 1 and whole:
        return [batch_size] * (whole - 1) + [batch_size + 1]
    return [batch_size] * whole + ([rest] if rest else [])


@dataclass(frozen=True)
class Protocol:
    name: str
    version: int
    model: str
    baseline_steps: int | None  # rounded to whole epochs; None where the epochs are fixed instead
    baseline_epochs: int | None
    late_factor: int
    rates: tuple[float, ...]
    default_rate: float | None  # None where each dataset has its own
    rates_by_model_kind: Mapping[ModelKind, tuple[float, ...]]  # replace `rates`; the median is the default
    warm_up_fraction: float | None  # of the steps, followed by a linear decay; None for a constant rate
    searches_per_dataset: bool  # one search serves all diversities of a dataset
    seeds_per_split: bool  # the training set joins the trial in every seed, so scenarios are independent
    lambdas: tuple[float, ...]
    redraws: tuple[int, ...]
    default_lambda: float
    default_redraw: int
    partner_in_inference_mode: bool  # the authors' definition of the invariance loss
    joint_bn_momenta: tuple[float, ...]  # of three_together's joint search; empty where it has none
    max_grid_points: int
    trainings_per_gpu: int
    threads: int = 1  # scores depend on the thread count, so speed comes from trainings side by side

    @property
    def has_schedule(self) -> bool:
        return self.warm_up_fraction is not None

    def compute_rate_factor(self, progress: float) -> float:
        """The default factor on the learning rate, for `progress` from 0 to 1."""
        if self.warm_up_fraction is None:
            return 1.0
        warm_up = (progress + FIRST_STEP_PROGRESS) / self.warm_up_fraction
        return min(1.0, warm_up, (1 - progress) / (1 - self.warm_up_fraction))

    def presets(self, steps_per_epoch: int, rate: float, model_kind: ModelKind = "sakai_resnet") -> Presets:
        """The default and the grid of each setting that the protocol decides. `rate` is the dataset's."""
        epochs = self.baseline_epochs or max(1, round((self.baseline_steps or 0) / steps_per_epoch))
        rates = self.rates_by_model_kind.get(model_kind)
        presets: Presets = {
            "lr": (median(rates), rates) if rates else (self.default_rate or rate, self.rates),
            "epochs": (epochs, ()),
            "late_epochs": (epochs * self.late_factor, ()),
            "bn_momentum": (BN_MOMENTA[0], ()),
            "tuned_bn_momentum": (0.9, BN_MOMENTA),
            "lam": (self.default_lambda, self.lambdas),
            "redraw_every": (self.default_redraw, self.redraws),
            "partner_in_inference_mode": (self.partner_in_inference_mode, ()),
        }
        if self.joint_bn_momenta:
            presets["joint_bn_momentum"] = BN_MOMENTA[0], self.joint_bn_momenta
            presets["joint_lam"], presets["joint_redraw_every"] = presets["lam"], presets["redraw_every"]
        return presets


QUICK = Protocol(
    name="quick",
    version=2,
    model="sakai_resnet_w8",
    baseline_steps=670,
    baseline_epochs=None,
    late_factor=3,
    rates=(3e-3, 1e-2, 3e-2),
    default_rate=1e-2,
    rates_by_model_kind={"other": (3e-4, 1e-3, 3e-3), "pretrained": (1e-4, 3e-4, 1e-3)},
    warm_up_fraction=0.05,
    searches_per_dataset=True,
    seeds_per_split=True,
    lambdas=(0.01, 0.1),
    redraws=(),
    default_lambda=0.1,
    default_redraw=1,
    partner_in_inference_mode=False,
    joint_bn_momenta=(0.99, 0.9, 0.5),
    max_grid_points=30,
    trainings_per_gpu=4,
)
PAPER = Protocol(
    name="paper",
    version=1,
    model="sakai_resnet_w64",
    baseline_steps=None,
    baseline_epochs=100,
    late_factor=10,
    rates=(1e-5, 1e-4, 1e-3, 1e-2, 1e-1),
    default_rate=None,
    rates_by_model_kind={},
    warm_up_fraction=None,
    searches_per_dataset=False,
    seeds_per_split=False,
    lambdas=(1e-4, 1e-3, 1e-2, 1e-1, 1.0),
    redraws=(10, 20, 50, 100),
    default_lambda=0.01,
    default_redraw=20,
    partner_in_inference_mode=True,
    joint_bn_momenta=(),
    max_grid_points=100,
    trainings_per_gpu=1,
)
PROTOCOLS = {protocol.name: protocol for protocol in (QUICK, PAPER)}


def is_own_model(protocol: str, model: str) -> bool:
    """Stored results may name a protocol that is unknown here."""
    return protocol in PROTOCOLS and PROTOCOLS[protocol].model == model


def has_search_per_dataset(protocol: str) -> bool:
    return protocol in PROTOCOLS and PROTOCOLS[protocol].searches_per_dataset


def get_protocol(name: str) -> Protocol:
    if name not in PROTOCOLS:
        raise unknown("protocol", name, PROTOCOLS)
    return PROTOCOLS[name]

import copy
from pathlib import Path

import pytest
import timm
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import oodbench
from oodbench.models import zoo
from oodbench.models.classifier import Classifier
from oodbench.models.registry import describe_model
from oodbench.models.small_maps import SmallMapConv2d, speed_up_small_maps

MODEL_FILE = """
import timm, torch

def build(in_chans):
    layers = torch.nn.Conv2d(in_chans, 4, 3), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()
    return torch.nn.Sequential(*layers)

@timm.models.register_model
def {name}(pretrained=False, in_chans=3, **_):
    return build(in_chans)
"""


def test_the_authors_network_is_known_to_timm_and_has_their_size_and_cost():
    assert isinstance(zoo.create("sakai_resnet_w5", False, 1, None), zoo.SakaiResNet)
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        network = timm.create_model("sakai_resnet_w64", in_chans=1, num_classes=9).eval()
        network(torch.empty(1, 1, 42, 42))
    assert sum(each.numel() for each in network.parameters()) == pytest.approx(4.47e6, rel=0.003)
    assert counter.get_total_flops() / 2 == pytest.approx(1.85e9, rel=0.005)


@pytest.mark.parametrize("size", [(1, 1), (2, 2), (1, 3), (2, 1), (3, 3)])
@pytest.mark.parametrize(
    ("kernel", "stride", "padding"), [(3, 1, 1), (3, 2, 1), (5, 1, 2), ((1, 3), 1, (0, 1))]
)
def test_the_fast_convolution_computes_the_plain_one(size, kernel, stride, padding):
    plain = nn.Conv2d(3, 5, kernel, stride, padding).double()
    speed_up_small_maps(fast := copy.deepcopy(plain))
    assert isinstance(fast, SmallMapConv2d)
    x, results = torch.randn(4, 3, *size, dtype=torch.float64, requires_grad=True), []
    for layer in (plain, fast):
        y = layer(x)
        results.append([y, *torch.autograd.grad(y.sin().sum(), [x, *layer.parameters()])])
    torch.testing.assert_close(*results, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize(
    "change",
    [
        {"padding_mode": "circular"},
        {"dilation": (2, 2), "padding": (2, 2)},
        {"padding": "same"},
        {"stride": 2},
        {"padding": 2},
        {"stride": (2,)},
        {"weight": nn.Parameter(torch.linspace(-1, 1, 60).view(5, 3, 2, 2))},
    ],
    ids=lambda change: "-".join(change),
)
def test_the_fast_convolution_follows_a_later_change_to_its_layer(change):
    plain, x = nn.Conv2d(3, 5, 3, padding=1), torch.randn(4, 3, 2, 2)
    speed_up_small_maps(fast := copy.deepcopy(plain))
    for name, value in change.items():
        setattr(plain, name, value)
        setattr(fast, name, value)
    torch.testing.assert_close(fast(x), plain(x))


def test_the_tuned_resnet18_computes_what_timms_does():
    model = Classifier(describe_model("resnet18", False, (32, 32, 3)), 5).double()
    plain = timm.create_model("resnet18", num_classes=0).double()
    plain.load_state_dict(model.network.state_dict())
    images = torch.rand(4, 3, 32, 32, dtype=torch.float64)
    model.to(memory_format=torch.channels_last)
    torch.testing.assert_close(model.features(images), plain(images), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    "model",
    [
        "test_convnext",
        "test_vit",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("resnet18", "resnetblur18", "convnext_atto", "vit_tiny_patch16_224")
        ),
    ],
)
def test_a_timm_model_trains_and_loads_again(run, model):
    (record,) = run(model=model, image_size=42, set={"epochs": 1}, precision="float32")
    assert (record.status, record.model) == ("passed", model)
    scores = oodbench.evaluate(oodbench.load_model(record), image_size=42, train_size=72, test_size=45)
    assert scores.counts["ood"].correct == record.counts["ood"].correct


def test_pretrained_weights_see_images_under_their_own_normalisation(tmp_path, monkeypatch):
    original = timm.create_model("test_resnet").eval()
    torch.save(original.state_dict(), tmp_path / "weights.pth")
    config = timm.models.get_pretrained_cfg("test_resnet")
    for name, value in {
        "file": str(tmp_path / "weights.pth"),
        "hf_hub_id": None,
        "mean": (0.1, 0.2, 0.3),
    }.items():
        monkeypatch.setattr(config, name, value)
    monkeypatch.setitem(timm.models._registry._model_pretrained_cfgs, "test_resnet", config)
    model = Classifier(describe_model("test_resnet", True, (32, 32, 1)), 5).eval()
    grey = torch.rand(2, 1, 32, 32)
    colour = torch.cat(
        [(grey - mean) / std for mean, std in zip(config.mean, config.std, strict=True)], dim=1
    )
    expected = original.forward_head(original.forward_features(colour), pre_logits=True)
    torch.testing.assert_close(model.features(grey), expected)


@pytest.mark.slow
def test_pretrained_resnet18_from_the_hub_beats_one_from_scratch_after_a_few_steps():
    options = {"dataset": "toys-orientations", "train_size": 192, "trial": 1, "model": "resnet18"}
    options |= {"image_size": 96, "test_size": 120, "set": {"epochs": 3, "bn_momentum": 0.5}}
    (scratch,), (pretrained,) = (oodbench.run(pretrained=each, **options) for each in (False, True))
    assert (scratch.pretrained, pretrained.pretrained) == (False, True)
    assert pretrained.ind_accuracy > scratch.ind_accuracy


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("tuned_bn", {"model": "test_vit"}, "tuned_bn needs batch normalisation, and test_vit has none"),
        ("baseline", {"model": "test_vit", "set": {"bn_momentum": 0.5}}, "has no batch normalisation"),
        ("baseline", {"model": "test_convnext"}, "cannot take images of 12 x 12"),
        ("baseline", {"model": "resnet81"}, "Did you mean resnet18"),
        ("baseline", {"model": "sakai_resnet_w0"}, "out of range"),
        ("baseline", {"pretrained": True}, "no pretrained weights"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_before_training(run, trainings, method, options, message):
    with pytest.raises(oodbench.UsageError, match=message):
        run(method, **options)
    assert not trainings


@pytest.mark.filterwarnings("ignore:Overwriting my_small_net")
def test_an_edited_model_file_is_trained_again(run):
    Path("net.py").write_text(MODEL_FILE.format(name="my_small_net"))
    (before,) = run(model="net.py")
    Path("net.py").write_text(MODEL_FILE.format(name="my_small_net").replace("4, 3", "6, 3"))
    (after,) = run(model="net.py")
    assert [oodbench.load_model(after).feature_width, after.model] == [6, "my_small_net"]
    assert before.key != after.key

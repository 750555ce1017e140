"""The yardstick: the study as a competent researcher writes it first. It takes only the splits from oodbench.

A DataLoader over tensors in memory, float32, default Adam, all cores or the GPU, one training per case.
"""

import itertools
import time

import timm
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import oodbench


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.body = nn.Sequential(*conv_bn(inputs, inputs), nn.ReLU(inplace=True), *conv_bn(inputs, outputs))
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1, bias=False)

    def forward(self, x):
        return F.relu(self.body(x) + self.shortcut(x), inplace=True)


def conv_bn(inputs, outputs):
    return nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs, 1e-3, 0.01)


def network(name, channels):
    """The layers up to the features, and the width of those."""
    if not name.startswith("sakai_resnet_w"):
        layers = timm.create_model(name, in_chans=channels, num_classes=0)
        return layers, layers.num_features
    widths = [int(name.removeprefix("sakai_resnet_w")) * factor for factor in (1, 1, 1, 1, 2, 2, 4, 4, 8)]
    width = max(128, widths[-1])
    stem = *conv_bn(channels, widths[0]), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, ceil_mode=True)
    dense = nn.Linear(widths[-1], width, bias=False), nn.BatchNorm1d(width, 1e-3, 0.01), nn.ReLU()
    blocks = map(Block, widths, widths[1:])
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), *dense), width


class Study:
    """`switches` turns on channels-last, and autocast where bfloat16 is native."""

    def __init__(self, model, batch_size, device, data, switches=False, bfloat16=False):
        self.split = split = oodbench.load_split(**data)
        self.sets = {
            name: (torch.stack([image for image, _ in images]), images.categories)
            for name, images in (("train", split.train), ("ind", split.ind), ("ood", split.ood))
        }
        self.batch_size, self.device, self.bfloat16 = batch_size, device, switches and bfloat16
        self.layout = torch.channels_last if switches else torch.contiguous_format
        self.features, width = network(model, self.sets["train"][0].shape[1])
        self.model = nn.Sequential(self.features, nn.Linear(width, len(split.categories)))
        self.model.to(device, memory_format=self.layout)
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=3e-4, eps=1e-7)

    def epoch(self, lam=0):
        """Yields each batch's size after its step."""
        images, labels = self.sets["train"]
        partners = torch.arange(len(labels))
        for category in labels.unique() if lam else ():
            members = (labels == category).nonzero().flatten()
            partners[members] = members[torch.randperm(len(members))]
        for x, y, partner in DataLoader(
            TensorDataset(images, labels, partners), self.batch_size, shuffle=True
        ):
            with torch.autocast(self.device, torch.bfloat16, enabled=self.bfloat16):
                features = self.features.train()(x.to(self.device, memory_format=self.layout))
                loss = F.cross_entropy(self.model[1](features), y.to(self.device))
                if lam:
                    others = self.features.eval()(images[partner].to(self.device, memory_format=self.layout))
                    loss = loss + lam * (features - others).norm(dim=1).mean()
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            yield len(y)

    @torch.no_grad()
    def evaluate(self, most=None):
        """The features of both test sets, and the two accuracies."""
        self.model.eval()
        features, accuracies = [], []
        for images, labels in (self.sets["ind"], self.sets["ood"]):
            batches = DataLoader(
                TensorDataset(images[:most]), 256 if self.device == "cuda" else self.batch_size
            )
            features.append(torch.cat([self.features(x.to(self.device)) for (x,) in batches]))
            accuracies.append((self.model[1](features[-1]).argmax(1).cpu() == labels[:most]).float().mean())
        return torch.cat(features), accuracies


def images_per_second(seconds, *arguments):
    study = Study(*arguments)
    steps = itertools.chain.from_iterable(study.epoch() for _ in itertools.count())
    next(steps), next(steps)
    start, images = now(study.device), 0
    while time.perf_counter() - start < seconds:
        images += next(steps)
    return images / (now(study.device) - start)


def case_seconds(epochs, lam, *arguments):
    """One case with all that a record holds: a learning curve, the SI score and scores with BN recomputed."""
    study = Study(*arguments)
    next(study.epoch(lam))  # a study pays for warming up only once
    start, curve = now(study.device), {-(-epochs * point // 6) for point in range(1, 6)}
    for epoch in range(1, epochs + 1):
        sum(study.epoch(lam))
        if epoch in curve and epoch < epochs:
            study.evaluate(most=360)
    features, _ = study.evaluate()
    ind, ood = study.split.ind, study.split.ood
    oodbench.si_score(
        features, torch.cat([ind.categories, ood.categories]), torch.cat([ind.conditions, ood.conditions])
    )
    batches = DataLoader(TensorDataset(*study.sets["train"]), study.batch_size, shuffle=True)
    torch.optim.swa_utils.update_bn(batches, study.model, study.device)
    study.evaluate()
    return now(study.device) - start


def peak_flops(device, bfloat16):
    """The best of some large matrix products, on all cores or the GPU."""
    side = 8192 if device == "cuda" else 2048
    matrix, best = torch.rand(side, side, device=device).to(torch.bfloat16 if bfloat16 else torch.float32), 0
    for _ in range(10):
        start = now(device)
        matrix @ matrix
        best = max(best, 2 * side**3 / (now(device) - start))
    return best


def now(device):
    if device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()

import torch
import torch.nn.functional as F
from torch import nn

import oodbench


@oodbench.register("adversarial_alignment")
class AdversarialAlignment(oodbench.Method):
    """Aligns pairs of one category under a projection head, and hides the condition from an adversary."""

    align: float = oodbench.tunable(0.1, grid=(0.1, 1.0), minimum=0)
    confuse: float = oodbench.tunable(0.1, grid=(0.1, 1.0), minimum=0)
    ramp: bool = True

    def setup(self, context):
        width = context.feature_width
        # The head joins the main optimiser. The adversary does not, since it has its own.
        self.head = nn.Sequential(nn.Linear(width, 64), nn.ReLU(), nn.Linear(64, 32))
        self.adversary = nn.Linear(width, context.condition_count)
        self.adversary_optimizer = torch.optim.Adam(self.adversary.parameters(), lr=1e-3)

    def batches(self, epoch):
        """Images 2i and 2i + 1 of a batch are of one category."""
        categories, generator = self.context.train.categories.cpu(), self.context.generator
        order = torch.randperm(len(categories), generator=generator)
        members = [order[categories[order] == category] for category in categories.unique()]
        pairs = torch.cat([each[: len(each) // 2 * 2].view(-1, 2) for each in members])
        pairs = pairs[torch.randperm(len(pairs), generator=generator)]
        return [batch.flatten() for batch in pairs.split(self.context.batch_size // 2)]

    def loss(self, model, batch):
        features = model.features(batch.images)
        self.features = features.detach()
        projected = F.normalize(self.head(features).to(features.dtype))
        similarity = projected[0::2] @ projected[1::2].T / 0.2
        alignment = -similarity.log_softmax(dim=1).diagonal().mean()
        confusion = -self.adversary(features).log_softmax(dim=1).mean()  # least when the guess is uniform
        weight = batch.progress if self.ramp else 1
        penalty = self.align * alignment + self.confuse * confusion
        return F.cross_entropy(model.classify(features), batch.categories) + weight * penalty

    def after_step(self, model, batch):
        self.adversary_optimizer.zero_grad()
        F.cross_entropy(self.adversary(self.features), batch.conditions).backward()
        self.adversary_optimizer.step()

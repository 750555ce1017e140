"""The one training loop, with evaluation, device set-up and checkpoints."""

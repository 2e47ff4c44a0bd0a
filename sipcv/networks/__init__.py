"""Networks that run without Torch, and the lookup of pretrained weights."""

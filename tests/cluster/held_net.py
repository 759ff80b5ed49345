"""A tiny model that stops in mid-training for as long as its node has the file /tmp/hold."""

import os
import time
from pathlib import Path

from torch import nn

STEPS_BEFORE_HOLDING = 8


class Held(nn.Sequential):
    steps = 0

    def forward(self, images):
        self.steps += self.training
        if self.steps == STEPS_BEFORE_HOLDING and "ACE_RAY_CHECKPOINT_SECONDS" in os.environ:
            note = Path(f"/tmp/held-{os.getpid()}")
            while Path("/tmp/hold").exists():
                note.write_text(os.environ.get("CUDA_VISIBLE_DEVICES", "none"))
                time.sleep(1)
        return super().forward(images)


def build(num_classes):
    trunk = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten()
    return Held(*trunk, nn.Linear(32, 40), nn.ReLU(), nn.Dropout(0.1), nn.Linear(40, num_classes))

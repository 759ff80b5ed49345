"""The kinds of stage, a module each. Bodies import torch as they run, so the driver needs none."""

"""FiberNets of other widths that have the paper's 754,345 parameters too, as models for a sweep."""

from models.fibernet import FiberNet


def _with(widths: tuple[int, ...], num_classes: int) -> FiberNet:
    return FiberNet(num_classes, 32, t=3, schedule="first", reduce="defiber", widths=widths)


def narrow(num_classes: int) -> FiberNet:
    return _with((12, 16, 23, 34, 56, 100), num_classes)


def wide_first(num_classes: int) -> FiberNet:
    return _with((32, 36, 45, 48, 56, 86), num_classes)


def wide_middle(num_classes: int) -> FiberNet:
    return _with((12, 48, 56, 64, 66, 67), num_classes)


def wide_last(num_classes: int) -> FiberNet:
    return _with((24, 24, 25, 32, 42, 112), num_classes)

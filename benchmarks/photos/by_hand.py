"""What a user would write instead: fine-tune one timm model at 224 px, and export it to ONNX.

    python -m benchmarks.photos.by_hand FOLDER MODEL LR OUT.onnx

It trains on all of FOLDER/train, and writes its top-1 on FOLDER/test to OUT.json.
"""

import json
import sys
import time
from pathlib import Path

import timm
import torch
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

SIZE, EPOCHS, BATCH = 224, 8, 64
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def main(folder: Path, name: str, lr: float, out: Path) -> None:
    began = time.process_time()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    given = timm.get_pretrained_cfg(name)
    floats = [v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Normalize(given.mean, given.std)]
    varied = [v2.RandomResizedCrop(SIZE, scale=(0.35, 1)), v2.RandomHorizontalFlip()]
    train = ImageFolder(folder / "train", v2.Compose([*varied, *floats]))
    test = ImageFolder(folder / "test", v2.Compose([v2.Resize((SIZE, SIZE)), *floats]))
    batches = DataLoader(train, min(BATCH, len(train) // 8), shuffle=True, drop_last=True)

    model = timm.create_model(name, pretrained=True, num_classes=len(train.classes))
    model.to(DEVICE, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), lr, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, lr, EPOCHS * len(batches))
    # bfloat16 slows depthwise convolutions on a CPU.
    mixed = name.startswith("resnet") and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    for _ in range(EPOCHS):
        for images, labels in batches:
            with torch.autocast("cpu", enabled=mixed):
                logits = model(images.to(DEVICE, memory_format=torch.channels_last))
            torch.nn.functional.cross_entropy(logits.float(), labels.to(DEVICE)).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()

    model.eval().to("cpu", memory_format=torch.contiguous_format)
    with torch.no_grad():
        right = sum(int((model(x).argmax(1) == y).sum()) for x, y in DataLoader(test, 16))
    torch.onnx.export(model, (torch.zeros(1, 3, SIZE, SIZE),), out, external_data=False)
    result = {"top1": right / len(test), "cpu_seconds": time.process_time() - began}
    out.with_suffix(".json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], float(sys.argv[3]), Path(sys.argv[4]))

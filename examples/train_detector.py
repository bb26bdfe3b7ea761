"""Train torchvision's Mask R-CNN for a few steps.

mixfeed demo
python examples/train_detector.py mixfeed-demo/scenes/instances.json mixfeed-demo/scenes/images
"""

import argparse

import torch
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

import mixfeed as mf
from mixfeed import transforms as T

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("annotations", help="a file in the COCO format, with masks")
parser.add_argument("images", help="the folder of its images")
parser.add_argument("--steps", type=int, default=20)
parser.add_argument("--size", type=int, default=128, help="the side of the crops, in pixels")
options = parser.parse_args()

torch.manual_seed(0)
device, size = "cuda" if torch.cuda.is_available() else "cpu", options.size
coco = mf.sources.Coco(options.annotations, images=options.images, masks=True)
chain = [T.ScaleJitter((size, size), (0.8, 1.4)), T.RandomCrop(size), T.RandomHorizontalFlip(), T.ToFloat()]
loader = mf.Loader(coco, global_batch_size=2, transform=chain, steps_per_epoch=options.steps, device=device)

backbone = resnet_fpn_backbone(
    backbone_name="resnet18", weights=None, norm_layer=torch.nn.BatchNorm2d, trainable_layers=5
)
model = MaskRCNN(backbone, len(coco.classes) + 1, min_size=size, max_size=size, box_batch_size_per_image=32).to(device)
optimizer = torch.optim.AdamW(model.parameters(), 1e-4)

for batch in loader:
    loss = sum(model(*mf.to_torchvision(batch)).values())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {loader.step}: loss {loss.item():.3f}")

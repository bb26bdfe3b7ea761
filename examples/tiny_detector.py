"""The co-training tutorial's detector, with a loss for batches of boxes and another for batches of tags."""

import torch
from torch import nn
from torch.nn import functional as F
from torchvision import ops

CELL = 8  # the network's stride, in pixels


def layer(inputs, outputs, stride=1):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, padding=1), nn.GroupNorm(4, outputs), nn.ReLU())


class Detector(nn.Module):
    """The finder knows no classes, so it can box objects that it has never seen boxed. The namer classifies."""

    def __init__(self, num_classes):
        super().__init__()
        self.num_classes = num_classes
        self.finder = nn.Sequential(
            layer(1, 16, 2), layer(16, 32, 2), layer(32, 32, 2), layer(32, 32), layer(32, 32), nn.Conv2d(32, 1 + 4, 1)
        )
        self.namer = nn.Sequential(layer(3, 8, 2), layer(8, 16, 2), layer(16, 16, 2), nn.Conv2d(16, num_classes, 1))

    def forward(self, images):
        """For each image and each cell: an objectness, a box and the classes' scores. Also each cell's (x, y)."""
        # Each of the demo's classes has its own colours. The finder would learn that only those are objects.
        grey = images.mean(dim=1, keepdim=True)
        grid = torch.cat([self.finder(grey), self.namer(images)], dim=1)
        rows, columns = grid.shape[2:]
        cells = (torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).flip(1) + 0.5).to(grid) * CELL
        objectness, distances, scores = grid.flatten(2).transpose(1, 2).split([1, 4, self.num_classes], dim=2)
        distances = F.softplus(distances) * 2 * CELL  # always positive, and in pixels
        boxes = torch.cat([cells - distances[..., :2], cells + distances[..., 2:]], dim=2)
        return objectness[..., 0], boxes, scores, cells


def box_loss(model, batch):
    """A cell near a true box's centre should give that box and its class. Every other cell is background."""
    objectness, boxes, scores, cells = model(batch["image"])
    is_object = torch.zeros_like(objectness, dtype=torch.bool)
    true_boxes = torch.zeros_like(boxes)
    true_classes = torch.zeros_like(objectness, dtype=torch.int64)
    for row in range(len(boxes)):
        for box, label in zip(batch["boxes"][row], batch["classes"][row]):
            centre = (box[:2] + box[2:]) / 2
            is_near = (cells - centre).norm(dim=1) < CELL
            is_object[row, is_near] = True
            true_boxes[row, is_near] = box
            true_classes[row, is_near] = label

    finding = F.binary_cross_entropy_with_logits(objectness, is_object.float(), reduction="sum")
    fitting = ops.generalized_box_iou_loss(boxes[is_object], true_boxes[is_object], reduction="sum")
    naming = F.cross_entropy(scores[is_object], true_classes[is_object], reduction="sum")
    return (finding + 2 * fitting + naming) / is_object.sum().clamp(min=1)


def tag_loss(model, batch):
    """The cells' class scores, weighted by objectness, should name the image's tags."""
    objectness, _, scores, _ = model(batch["image"])
    weights = objectness.detach().softmax(dim=1)  # detached, so that tags train only the namer
    image_scores = (scores * weights[..., None]).sum(dim=1)
    wanted = torch.zeros_like(image_scores)
    for row, tags in enumerate(batch["tags"]):
        wanted[row, tags] = 1 / len(tags)
    return F.cross_entropy(image_scores, wanted)


@torch.no_grad()
def detect(model, batch):
    """The boxes and the classes that the model finds, as two lists with a tensor for each image."""
    found_boxes, found_classes = [], []
    for objectness, boxes, scores in zip(*model(batch["image"])[:3]):
        kept = ops.nms(boxes, objectness, iou_threshold=0.3)
        kept = kept[objectness[kept] > 0]
        found_boxes.append(boxes[kept])
        found_classes.append(scores[kept].argmax(dim=1))
    return found_boxes, found_classes


def count_found(model, loader):
    """For each class, the objects that have a detection of that class with an IoU over 0.5."""
    counts = torch.zeros(model.num_classes, dtype=torch.int64)
    for batch in loader:
        boxes, classes = detect(model, batch)
        for row in torch.where(batch["valid"])[0]:
            true_classes = batch["classes"][row]
            overlaps = ops.box_iou(batch["boxes"][row], boxes[row]) > 0.5
            is_found = (overlaps & (true_classes[:, None] == classes[row])).any(dim=1)
            counts += true_classes[is_found].bincount(minlength=model.num_classes)
    return counts.tolist()

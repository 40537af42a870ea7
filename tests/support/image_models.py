"""Small seeded PyTorch models of images, and what their converted files are checked with."""

import numpy as np
import torch
from torch import nn

from support.tflite_files import interpreter

SHAPE = 1, 3, 12, 16
MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
NORMALIZED = {"image_mean": MEAN, "image_std": STD}


class Lambda(nn.Module):
    """`body(x, *layers)`, as a module whose input is called `x`."""

    def __init__(self, body, *layers):
        super().__init__()
        self.body, self.layers = body, nn.ModuleList(layers)

    def forward(self, x):
        return self.body(x, *self.layers)


def classifier(classes=5):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 32, 3, padding=1), nn.Conv2d(32, 32, 3, 2), nn.Linear(32, classes)
    return Lambda(lambda x, a, b, head: head(b(a(x).relu()).relu().mean((2, 3))), *layers).eval()


def segmenter():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3, padding=1), nn.Conv2d(8, 5, 1)
    return Lambda(lambda x, a, b: b(a(x).relu()), *layers).eval()


def saved(model, path, *shapes, **options):
    examples = tuple(torch.zeros(shape) for shape in shapes or [SHAPE])
    torch.export.save(torch.export.export(model.eval(), examples, **options), path)
    return path


def photos(count=16, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, *SHAPE[2:], 3), np.uint8)


def normalized(pixels, mean=MEAN, std=STD):
    return ((pixels - np.float32(mean)) / np.float32(std)).transpose(0, 3, 1, 2)


def answer(model, x):
    with torch.no_grad():
        return model(torch.from_numpy(np.ascontiguousarray(x))).numpy()


def call(data, x, key=None):
    """The only output of a file's signature, on stock LiteRT."""
    runner = interpreter(data, xnnpack=True).get_signature_runner(key)
    (name,) = runner.get_input_details()
    (output,) = runner(**{name: np.ascontiguousarray(x)}).values()
    return output

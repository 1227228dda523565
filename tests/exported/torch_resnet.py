"""Trained ResNets as plain PyTorch modules, and their export to ONNX."""

import torch
from torch import nn

from examples.imagenet import trained_weights

# (blocks in each stage, whether they are bottlenecks)
ARCHITECTURES = {"resnet18": ((2, 2, 2, 2), False), "resnet50": ((3, 4, 6, 3), True)}


def conv(inputs, outputs, kernel, stride=1):
    return nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)


class Block(nn.Module):
    """Its attributes, like the network's, are named as the checkpoints' keys demand."""

    def __init__(self, inputs, width, stride, bottleneck):
        super().__init__()
        self.outputs = 4 * width if bottleneck else width
        if bottleneck:
            convs = [conv(inputs, width, 1), conv(width, width, 3, stride), conv(width, self.outputs, 1)]
        else:
            convs = [conv(inputs, width, 3, stride), conv(width, width, 3)]
        self.steps = [(layer, nn.BatchNorm2d(layer.out_channels)) for layer in convs]
        for number, (layer, norm) in enumerate(self.steps, start=1):
            self.add_module(f"conv{number}", layer)
            self.add_module(f"bn{number}", norm)
        self.downsample = nn.Sequential()
        if stride > 1 or inputs != self.outputs:
            self.downsample.extend([conv(inputs, self.outputs, 1, stride), nn.BatchNorm2d(self.outputs)])

    def forward(self, x):
        y = x
        for index, (layer, norm) in enumerate(self.steps):
            y = norm(layer(y.relu() if index else y))
        return (y + self.downsample(x)).relu()


class ResNet(nn.Module):
    def __init__(self, depths, bottleneck):
        super().__init__()
        channels = 64
        self.conv1, self.bn1 = conv(3, channels, 7, stride=2), nn.BatchNorm2d(channels)
        for stage, depth in enumerate(depths):
            blocks = nn.Sequential()
            for index in range(depth):
                blocks.append(Block(channels, 64 * 2**stage, 2 if stage and not index else 1, bottleneck))
                channels = blocks[-1].outputs
            self.add_module(f"layer{stage + 1}", blocks)
        self.fc = nn.Linear(channels, 1000)

    def forward(self, x):
        x = nn.functional.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, stride=2, padding=1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1))


def export(network, path, *, dynamo):
    """Writes the trained network with a free batch axis, leaving all else to the exporter's defaults."""
    module = ResNet(*ARCHITECTURES[network]).eval()
    module.load_state_dict({name: torch.tensor(array) for name, array in trained_weights(network).items()})
    if dynamo:
        free_batch = {"dynamic_shapes": ({0: "batch"},)}
    else:
        free_batch = {"dynamic_axes": {"input": {0: "batch"}, "logits": {0: "batch"}}}
    example = torch.zeros(2, 3, 224, 224)  # tracing would take a batch of 1 for a fixed size
    torch.onnx.export(
        module, (example,), path, input_names=["input"], output_names=["logits"], dynamo=dynamo, **free_batch
    )

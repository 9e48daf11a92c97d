"""An untrained PyTorch stand-in with the layer sizes of TrackTacular's 3D-pulling network."""

import torch
from torch import nn
from torch.nn import functional
from torchvision.models import resnet18

GFLOP = 953  # of the original, on seven views of 1280 x 720 and a 120 x 360 x 4 grid


def make_head(input_channels: int, hidden_channels: int, output_channels: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(input_channels, hidden_channels, 3, padding=1, bias=False),
        nn.InstanceNorm2d(hidden_channels),
        nn.ReLU(inplace=True),
        nn.Conv2d(hidden_channels, output_channels, 1),
    )


class Hourglass(nn.Module):
    """ResNet-18's first three stages, then upsampling blocks with skip connections."""

    def __init__(self, stem: nn.Module, upsample_channels: list[tuple[int, int]]) -> None:
        super().__init__()
        resnet = resnet18()
        self.stages = nn.ModuleList(
            [nn.Sequential(stem, resnet.layer1), resnet.layer2, resnet.layer3]
        )
        self.upsample_convolutions = nn.ModuleList(
            nn.Conv2d(*sizes, 1, bias=False) for sizes in upsample_channels
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = [x]
        for stage in self.stages:
            skips.append(stage(skips[-1]))
        x = skips.pop()
        for convolution, skip in zip(self.upsample_convolutions, reversed(skips), strict=False):
            x = convolution(
                torch.cat([skip, functional.interpolate(x, skip.shape[2:], mode="bilinear")], 1)
            )
        return x


class StandIn(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        resnet = resnet18()
        stem = nn.Sequential(resnet.conv1, resnet.bn1, resnet.relu, resnet.maxpool)
        self.encoder = Hourglass(stem, [(384, 256), (320, 256)])
        self.channel_reduction = nn.Conv2d(256, 128, 1)
        self.height_fusion, self.temporal_fusion = (
            make_head(512, 256, 256),
            make_head(512, 256, 256),
        )
        decoder_stem = nn.Sequential(
            nn.Conv2d(256, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64), resnet.relu
        )
        self.decoder = Hourglass(decoder_stem, [(384, 256), (320, 256), (512, 256)])
        self.ground_heads = nn.ModuleList(
            make_head(256, 128, output_channels) for output_channels in (1, 4, 3, 8)
        )
        self.image_head = make_head(128, 128, 1)

    def forward(
        self, images: torch.Tensor, points: torch.Tensor, visibility_mask: torch.Tensor
    ) -> list[torch.Tensor]:
        """`points` are views x (heights x rows) x columns x 2, normalized for `grid_sample`."""
        features = self.channel_reduction(self.encoder(images / 255))
        samples = functional.grid_sample(features, points, align_corners=False)
        volume = (samples * visibility_mask).sum(0) / visibility_mask.sum(0).clamp(min=1)
        bev_features = self.height_fusion(volume.reshape(1, 512, -1, points.shape[2]))
        bev_features = self.decoder(
            self.temporal_fusion(torch.cat([bev_features, bev_features.detach()], 1))
        )
        return [
            *(ground_head(bev_features) for ground_head in self.ground_heads),
            self.image_head(features),
        ]

"""The default feature extractor for images."""

import torch
from torch import nn

NATURE_MIN_SIDE = 36  # the smallest image that the layers of Mnih et al. (2015) accept


class Cnn(nn.Sequential):
    """The layers of the DQN paper (Mnih et al., 2015); smaller ones for smaller images."""

    role = "extractor"

    def __init__(self, input_shape: tuple[int, ...], output_size: int) -> None:
        """`input_shape` is (channels, height, width)."""
        if min(input_shape[1:]) >= NATURE_MIN_SIDE:
            layouts = [(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)]
        else:
            layouts = [(16, 3, 1, 1), (32, 3, 2, 1)]
        super().__init__()
        channel_count = input_shape[0]
        for filter_count, kernel_size, stride, padding in layouts:
            self.append(nn.Conv2d(channel_count, filter_count, kernel_size, stride, padding))
            self.append(nn.ReLU())
            channel_count = filter_count
        self.append(nn.Flatten())
        with torch.no_grad():
            flat_size = self(torch.zeros(1, *input_shape)).shape[1]
        self.append(nn.Linear(flat_size, output_size))
        self.append(nn.ReLU())

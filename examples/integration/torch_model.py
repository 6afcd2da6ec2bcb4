"""Convert a PyTorch module to a Network."""

import numpy as np
import torch
from torch import nn

from fastmlp import Network

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 32), nn.BatchNorm1d(32), nn.GELU(), nn.Linear(32, 2)).eval()
X = torch.randn(100, 8)

net = Network.from_torch(model)
print(net)
assert np.allclose(net.predict(X.numpy()), model(X).detach(), atol=1e-5)

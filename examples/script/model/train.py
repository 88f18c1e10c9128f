"""A plain PyTorch script that forecasts the size of the next move. The marked lines adapt it."""

import argparse
import json  # added
from pathlib import Path

import pyarrow.parquet as pq
import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--bars", type=Path)
parser.add_argument("--out", type=Path)
parser.add_argument("--epochs", type=int)
parser.add_argument("--lr", type=float)
parser.add_argument("--width", type=int)
args = parser.parse_args()

close = torch.tensor(pq.ParquetFile(args.bars).read()["close"].to_pylist(), dtype=torch.float64)
windows = (1e4 * close.log().diff().abs()).float().unfold(0, 17, 1)
train, validation = windows.tensor_split([len(windows) * 4 // 5])

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, args.width), nn.ReLU(), nn.Linear(args.width, 1))
optimiser = torch.optim.Adam(model.parameters(), args.lr)
checkpoint, done = args.out / "checkpoint.pt", 0  # added
if checkpoint.exists():  # added
    done, weights, moments = torch.load(checkpoint)  # added
    model.load_state_dict(weights)  # added
    optimiser.load_state_dict(moments)  # added


def loss_on(rows: torch.Tensor) -> torch.Tensor:
    return nn.functional.l1_loss(model(rows[:, :-1]), rows[:, -1:])


for epoch in range(done + 1, args.epochs + 1):  # changed
    for batch in train[torch.randperm(len(train))].split(256):
        optimiser.zero_grad()
        loss_on(batch).backward()
        optimiser.step()
    print(json.dumps({"epoch": epoch, "objective": loss_on(validation).item()}))  # changed
    torch.save((epoch, model.state_dict(), optimiser.state_dict()), checkpoint)  # added
    torch.save(model.state_dict(), args.out / f"epoch-{epoch}.pt")

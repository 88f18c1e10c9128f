"""An ordinary Lightning script, which knows nothing of spotswarm."""

import argparse
import os
import time

import lightning
import pyarrow.parquet
import torch
from lightning.pytorch.callbacks import ModelCheckpoint, RichProgressBar, TQDMProgressBar
from torch.utils.data import DataLoader, TensorDataset


class Forecaster(lightning.LightningModule):
    def __init__(self, rate):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(16, 1)

    def on_train_epoch_start(self):
        time.sleep(600 * (os.environ.get("SLOW_EPOCH") == str(self.current_epoch)))

    def training_step(self, batch):
        return torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("val_loss", self.training_step(batch), prog_bar=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.hparams.rate)


parser = argparse.ArgumentParser()
parser.add_argument("--data")
parser.add_argument("--rate", type=float)
parser.add_argument("--epochs", type=int)
parser.add_argument("--bar", choices=["rich", "tqdm"])
args = parser.parse_args()

lightning.seed_everything(0)
returns = torch.tensor(pyarrow.parquet.read_table(args.data)["close"].to_numpy()).log().diff()
windows = (returns / returns.std()).float().unfold(0, 17, 1)
train, validation = (
    DataLoader(
        TensorDataset(rows[:, :-1], rows[:, -1:]), 32, num_workers=2, persistent_workers=True
    )
    for rows in windows.split(len(windows) * 4 // 5)[:2]
)
bar = RichProgressBar() if args.bar == "rich" else TQDMProgressBar()
saver = ModelCheckpoint("checkpoints", save_last="link")
trainer = lightning.Trainer(max_epochs=args.epochs, callbacks=[bar, saver], accelerator="cpu")
trainer.fit(Forecaster(args.rate), train, validation, ckpt_path="last")

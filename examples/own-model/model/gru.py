"""A forecaster of your own: a GRU that forecasts from every bar of its window."""

from torch import Tensor, nn

from runner.models import QUANTILES, Forecaster, Inputs, Settings, register


@register("gru")
class Recurrent(Forecaster):
    every_bar = True

    def __init__(self, settings: Settings, inputs: Inputs) -> None:
        super().__init__(settings, inputs)
        self.gru = nn.GRU(inputs.features, settings["width"], batch_first=True)
        self.dropout = nn.Dropout(settings["dropout"])
        self.quantiles = nn.Linear(settings["width"], len(QUANTILES))
        nn.init.zeros_(self.quantiles.weight)  # start from the forecast that volatility implies
        nn.init.zeros_(self.quantiles.bias)

    def forward(self, past: Tensor, future: Tensor) -> Tensor:
        states, _ = self.gru(past)  # (batch, lookback, width)
        forecast: Tensor = self.quantiles(self.dropout(states))
        return forecast

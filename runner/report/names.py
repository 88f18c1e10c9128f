"""What each strategy and baseline is called on a page, and its colour."""

NAMES = {
    "model": "This model",
    "flat": "Flat",
    "buy_and_hold": "Buy and hold",
    "momentum": "30-bar momentum",
    "unconditional": "Unconditional",
    "ewma": "EWMA volatility",
    "linear": "Linear model",
    "trees": "Boosted trees",
}
TONES = {"flat": "faint", "unconditional": "faint", "model": "main"}
TONES |= {"buy_and_hold": "second", "ewma": "second", "momentum": "third", "linear": "third"}

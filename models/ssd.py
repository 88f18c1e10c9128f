"""Structured state-space duality (Dao and Gu, 2024) as matrix products.

For each head:  state[t] = exp(rate * dt[t]) * state[t-1] + dt[t] * outer(b[t], x[t])
                y[t]     = c[t] @ state[t] + skip * x[t]
"""

import torch
import torch.nn.functional as F
from torch import Tensor

_FORGOTTEN = -60.0  # decays stop at exp of this, because denormal numbers are slow


def ssd(
    x: Tensor, dt: Tensor, rate: Tensor, b: Tensor, c: Tensor, skip: Tensor, chunk: int
) -> Tensor:
    """x (batch, length, heads, head); dt (batch, length, heads); rate and skip (heads);
    b and c (batch, length, state). Returns y, shaped like x."""
    batch, length, heads, head = x.shape
    chunks = -(-length // chunk)
    chunk = -(-length // chunks)
    if spare := chunks * chunk - length:
        x = F.pad(x, (0, 0, 0, 0, 0, spare))
        dt, b, c = (F.pad(t, (0, 0, 0, spare)) for t in (dt, b, c))
    x = x.reshape(-1, chunk, heads, head).transpose(1, 2).contiguous()  # (all, heads, chunk, head)
    dt = dt.reshape(-1, chunk, heads).transpose(1, 2).contiguous()
    b, c = (t.reshape(batch * chunks, 1, chunk, -1) for t in (b, c))
    faded = (dt * rate[:, None]).cumsum(-1)  # log decay since the chunk began

    # Within a chunk, the recurrence is attention under a mask that decays.
    decay = (faded[..., :, None] - faded[..., None, :]).clamp(_FORGOTTEN, 0).exp()
    y = (decay * (c @ b.mT).tril() * dt[..., None, :]) @ x + skip[:, None, None] * x

    if chunks > 1:
        to_end = (faded[..., -1:] - faded).clamp(min=_FORGOTTEN).exp() * dt
        added = ((b * to_end[..., None]).mT @ x).unflatten(0, (batch, chunks))
        since_start = faded.clamp(min=_FORGOTTEN).exp()
        kept = since_start[..., -1].reshape(batch, chunks, heads, 1, 1)
        states = [torch.zeros_like(added[:, 0])]  # (batch, heads, state, head) entering each chunk
        for n in range(chunks - 1):
            states.append(added[:, n] + kept[:, n] * states[-1])
        y = y + (c * since_start[..., None]) @ torch.stack(states, 1).flatten(0, 1)
    return y.transpose(1, 2).reshape(batch, -1, heads, head)[:, :length]

import torch


def layer(x, kernel, delay, bias, sigma, max_delay):
    """x is [T, B, in]. sigma is the Python number 0 when deployed, else a scalar array."""
    lags = torch.arange(max_delay + 1)[:, None, None]
    if isinstance(sigma, int):
        shares = (lags == delay.round()).float()
    else:
        shares = (-0.5 * ((lags - delay) / sigma) ** 2).softmax(0)
    padded = torch.nn.functional.pad(x.permute(1, 2, 0), (max_delay, 0))
    return torch.conv1d(padded, (shares * kernel).flip(0).permute(2, 1, 0), bias).permute(2, 0, 1)

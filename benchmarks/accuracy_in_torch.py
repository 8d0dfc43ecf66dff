"""One training run of the network of DCLS and SpikingJelly layers, for `accuracy.py`."""

import numpy as np
import torch

from fidelity.suites.snn_delays import torch_network, torch_training
from sparx.datasets import Recordings


def final_accuracy(
    train: Recordings, test: Recordings, hidden: tuple[int, ...], epochs: int, batch: int, seed: int
) -> float:
    torch.manual_seed(seed)
    torch.set_flush_denormal(True)  # a narrow Gaussian's tails would slow every product
    widths = [train.counts[0].shape[1], *hidden, int(train.labels.max()) + 1]
    network = torch_network.Network(widths, taps=25, dropout=0.4)
    for synapses in network.synapses:
        torch.nn.init.kaiming_uniform_(synapses.weight, nonlinearity="relu")
        torch.nn.init.uniform_(synapses.P, -13, 12)
        synapses.clamp_parameters()
    trainer = torch_training.Trainer(network, epochs)
    for _ in range(epochs):
        for which in torch.randperm(len(train.labels)).split(batch):
            x, labels = train.batch(which.numpy()), train.labels[which.numpy()]
            trainer.step(torch.from_numpy(x), torch.from_numpy(labels))
        trainer.end_epoch()
    network.deploy()
    correct = 0
    with torch.no_grad():
        for which in torch.arange(len(test.labels)).split(batch):
            membrane = network(torch.from_numpy(test.batch(which.numpy())))
            guesses = membrane.softmax(2).sum(0).argmax(1).numpy()
            correct += int(np.sum(guesses == test.labels[which.numpy()]))
    return correct / len(test.labels)

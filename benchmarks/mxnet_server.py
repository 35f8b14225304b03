"""Runs MXNet's loss and gradient for peers.py, under an interpreter with an older NumPy.

The first line of input names an .npz file of arguments. Each line is answered with the summed loss.
"""

import itertools
import sys

import mxnet
import numpy as np

path = input()
logits, *rest = map(mxnet.nd.array, np.load(path).values())
logits.attach_grad()
for _ in itertools.chain([path], sys.stdin):
    with mxnet.autograd.record():
        losses = mxnet.nd.ctc_loss(logits, *rest, use_data_lengths=True, use_label_lengths=True)
    losses.backward()
    mxnet.nd.waitall()
    print(losses.asnumpy().sum(), flush=True)

"""An evaluation, then a training whose learning rate starts at 0: `python warm_up.py functional|model|graph`."""

import sys

import mindspore
import numpy as np
from mindspore import nn

if sys.argv[1] == "graph":
    mindspore.set_context(mode=mindspore.GRAPH_MODE)
mindspore.set_seed(1)
generator = np.random.default_rng(0)
batches = [(generator.random((4, 8), "float32"), generator.random((4, 2), "float32")) for _ in range(4)]
network, loss_function = nn.SequentialCell(nn.Dense(8, 8), nn.Tanh(), nn.Dense(8, 2)), nn.MSELoss()
if sys.argv[1] == "functional":
    network(mindspore.Tensor(batches[0][0]))
optimizer = nn.SGD(network.trainable_params(), learning_rate=[0.0, 0.25, 0.5, 0.75])

if sys.argv[1] == "functional":
    compute_gradients = mindspore.value_and_grad(lambda x, y: loss_function(network(x), y), None, optimizer.parameters)
    for batch in batches:
        loss, gradients = compute_gradients(*map(mindspore.Tensor, batch))
        optimizer(gradients)
        print("loss", loss)
else:

    class PrintLoss(mindspore.Callback):
        def on_train_step_end(self, run_context):
            print("loss", run_context.original_args().net_outputs)

    dataset = mindspore.dataset.GeneratorDataset(batches, ["x", "y"], shuffle=False)
    mindspore.Model(network, loss_function, optimizer).train(1, dataset, callbacks=[PrintLoss()])

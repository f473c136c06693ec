"""Fits a curve on any number of replicas. Usage: mpirun -n 2 python data_parallel.py"""

import numpy as np
import sluice

replicas = sluice.join_replicas()
random = np.random.default_rng(0)  # All replicas must start from the same weights.

b = sluice.Builder()
weights = [
    b.variable(f"w{i}", random.normal(0, shape[0] ** -0.5, shape).astype(np.float32))
    for i, shape in enumerate([(4, 64), (64, 64), (64, 1)])
]
x = b.input("x", sluice.f32[240 // replicas.count, 4])
error = sluice.tanh(sluice.tanh(x @ weights[0]) @ weights[1]) @ weights[2]
error -= sluice.sin(x[:, :1] + x[:, 3:])
loss = sluice.mean(error * error)
gradients = sluice.grad(loss, weights, data_parallel=True)
sluice.adamw_update(weights, gradients, sluice.adamw_state(weights), learning_rate=0.01)
b.output("loss", sluice.all_reduce(loss, "mean"))

session = sluice.Session(b.build(), sharding="weights")
for step in range(100):
    batch = random.uniform(-1, 1, (240, 4)).astype(np.float32)
    outputs = session.run({"x": np.split(batch, replicas.count)[replicas.index]})
    if replicas.index == 0 and step % 10 == 0:
        print(f"step {step}: loss {outputs['loss']:.7f}")

"""Fine-tunes distilgpt2 on a text file. Usage: fine_tune_gpt2.py TEXT FOLDER"""

import sys
from pathlib import Path

import sluice
from transformers import AutoModelForCausalLM, AutoTokenizer

gpt2 = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", use_cache=False)
encode = AutoTokenizer.from_pretrained("distilbert/distilgpt2").encode
ids = encode(Path(sys.argv[1]).read_text(), return_tensors="pt")[0]
batches = ids[: len(ids) // 2048 * 2048].view(-1, 2, 1024)

b = sluice.Builder()
parameters = dict(gpt2.named_parameters())
model = b.embed(sluice.from_torch(gpt2, batches[0]), trainable=parameters)
x = b.input("x", sluice.i64[2, 1024])
labels = sluice.pad(x[:, 1:], (0, 0), (0, 1), -1)  # The last token predicts nothing.
loss = sluice.sum(sluice.cross_entropy(model.graph(x, model.state), labels)) / 2046
gradients, state = sluice.grad(loss, model.weights), sluice.adamw_state(model.weights)
sluice.adamw_update(model.weights, gradients, state, learning_rate=5e-5)
b.output("loss", loss)

session = sluice.Session(b.build(), memory_budget="512MiB")
for step, batch in enumerate(batches, 1):
    print(f"step {step}/{len(batches)}: loss {session.run({'x': batch})['loss']:.4f}")
sluice.to_torch(session, gpt2)
gpt2.save_pretrained(sys.argv[2])

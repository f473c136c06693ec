"""Chats with SmolLM2 at 4 bits. Usage: chat.py MODEL.onnx, as Optimum exports it"""

import sys

import sluice
from transformers import AutoTokenizer, TextStreamer

tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
model = sluice.import_onnx_family(sys.argv[1], keep_caches=True)
session = sluice.Session(sluice.narrow_weights(model, "q4"))

chat: list[dict[str, str]] = []
for line in sys.stdin:
    chat.append({"role": "user", "content": line.strip()})
    ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    session.truncate_caches(0)
    printer, reply = TextStreamer(tokenizer), []
    for _ in range(256):
        token = session.run({"input_ids": [ids]})["logits"][0, -1].argmax(keepdims=True)
        if (ids := token.tolist()) == [tokenizer.eos_token_id]:
            break
        printer.put(token)
        reply += ids
    printer.end()
    chat.append({"role": "assistant", "content": tokenizer.decode(reply)})

"""llama.cpp's side of narrow.py: `llama_peer.py FOLDER FORMAT THREADS`.

FOLDER has the weights and the config of a Llama. The commands are those of
sizes_peer.py, and `run` gives the logits of every position.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy
from safetensors.numpy import load_file, save_file

CONTEXT = 512


def paired(weights: Any, heads: int) -> Any:
    """llama.cpp rotates neighbouring elements, and Transformers the two halves."""
    by_half = weights.reshape(heads, 2, -1, weights.shape[1])
    return by_half.swapaxes(1, 2).reshape(weights.shape)


def write_gguf(folder: Path, form: str, path: Path) -> None:
    config = json.loads((folder / "config.json").read_text())
    heads, shared = config["num_attention_heads"], config["num_key_value_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(shared)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_parameters"]["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in load_file(folder / "weights.safetensors").items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weights = paired(weights, heads if "q_proj" in name else shared)
        kind = "F32" if weights.ndim == 1 else form
        # llama.cpp's own quantiser keeps a tied head of this width at 8 bits.
        if "embed" in name and kind == "Q4_0":
            kind = "Q8_0"
        dtype = gguf.GGMLQuantizationType[kind]
        known = names.get_name(name, try_suffixes=[".weight"])
        writer.add_tensor(known, gguf.quantize(weights, dtype), raw_dtype=dtype)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class Llama:
    def __init__(self, path: Path, threads: int) -> None:
        self.quiet = llama_cpp.llama_log_callback(lambda *_: None)
        llama_cpp.llama_log_set(self.quiet, None)
        llama_cpp.llama_backend_init()
        defaults = llama_cpp.llama_model_default_params()
        model = llama_cpp.llama_model_load_from_file(bytes(path), defaults)
        options = llama_cpp.llama_context_default_params()
        options.n_ctx = options.n_batch = CONTEXT
        options.n_threads = options.n_threads_batch = threads
        self.context = llama_cpp.llama_init_from_model(model, options)
        vocabulary = llama_cpp.llama_model_get_vocab(model)
        self.width = llama_cpp.llama_vocab_n_tokens(vocabulary)
        self.batch = llama_cpp.llama_batch_init(CONTEXT, 0, 1)

    def logits(self, tokens: list[int], start: int, of_all: bool = False) -> Any:
        if start == 0:
            llama_cpp.llama_memory_clear(
                llama_cpp.llama_get_memory(self.context), False
            )
        self.batch.n_tokens = len(tokens)
        for i, token in enumerate(tokens):
            self.batch.token[i], self.batch.pos[i] = token, start + i
            self.batch.n_seq_id[i], self.batch.seq_id[i][0] = 1, 0
            self.batch.logits[i] = of_all or i == len(tokens) - 1
        if llama_cpp.llama_decode(self.context, self.batch) != 0:
            raise RuntimeError("llama_decode failed")
        shape = (len(tokens) if of_all else 1, self.width)
        return numpy.ctypeslib.as_array(llama_cpp.llama_get_logits(self.context), shape)


def generate(llama: Llama, fresh: list[int], count: int) -> Any:
    tokens: list[int] = []
    times = [time.perf_counter()]
    length = 0
    while len(tokens) < count:
        tokens.append(int(llama.logits(fresh, length)[0].argmax()))
        length += len(fresh)
        fresh = tokens[-1:]
        times.append(time.perf_counter())
    return {"tokens": tokens, "seconds": numpy.diff(times).tolist()}


def main(folder: str, form: str, threads: str) -> None:
    path = Path(folder, f"{form}.gguf")
    if not path.exists():
        write_gguf(Path(folder), form, path.with_suffix(".partial"))
        path.with_suffix(".partial").rename(path)
    llama = Llama(path, int(threads))
    print(json.dumps({"file_bytes": path.stat().st_size}), flush=True)
    for line in sys.stdin:
        command, source, word, *_ = line.split()
        tokens = load_file(source)["input_ids"][0].tolist()
        if command == "run":
            save_file({"logits": llama.logits(tokens, 0, of_all=True)[None]}, word)
        answer = generate(llama, tokens, int(word)) if command == "generate" else 0
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

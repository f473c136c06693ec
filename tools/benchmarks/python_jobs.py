"""One job with one contestant, in a process of its own.

`python python_jobs.py WORK CONTESTANT FOLDER` writes FOLDER/CONTESTANT.npz, with
its results and the seconds that they took.
"""

import contextlib
import io
import random
import runpy
import sys
import time
import timeit
from pathlib import Path
from typing import Any

import numpy

ROOT = Path(__file__).resolve().parents[2]
WORDS = (
    "the a river bridge opens slowly before morning and nobody in this small town "
    "remembers why its old keeper counts every boat that passes under grey stone"
).split()

Measured = tuple[float, Any]


def sentences(count: int, most_words: int) -> list[str]:
    dice = random.Random(0)
    lengths = [dice.randint(4, most_words) for _ in range(count)]
    return [" ".join(dice.choices(WORDS, k=length)) + "." for length in lengths]


def tiny(contestant: str, folder: Path) -> Measured:
    import onnx
    import onnxruntime

    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 18]>'
        "tiny (float[n, 4] x) => (float[n, 4] y) { twice = Add(x, x) y = Relu(twice) }"
    )
    session = onnxruntime.InferenceSession(model.SerializeToString())
    feed = {"x": numpy.ones((1, 4), "f4")}
    times = timeit.repeat(lambda: session.run(None, feed), number=20000, repeat=5)
    return min(times) / 20000, session.run(None, feed)[0]


def fastembed(contestant: str, folder: Path) -> Measured:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType
    from huggingface_hub import hf_hub_download

    name, file = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"
    for part in ("config", "special_tokens_map", "tokenizer", "tokenizer_config"):
        files = Path(hf_hub_download(name, part + ".json")).parent
    hf_hub_download(name, file)
    TextEmbedding.add_custom_model(
        name, PoolingType.MEAN, True, ModelSource(name), 384, file
    )
    start = time.perf_counter()
    model = TextEmbedding(name, specific_model_path=str(files))
    vectors = list(model.embed(sentences(1024, 100)))
    return time.perf_counter() - start, numpy.array(vectors)


def piper(contestant: str, folder: Path) -> Measured:
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    paths = [
        hf_hub_download("rhasspy/piper-voices", file + end) for end in ("", ".json")
    ]
    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    start = time.perf_counter()
    voice = PiperVoice.load(*paths)
    chunks = [
        c for text in sentences(20, 30) for c in voice.synthesize(text, without_noise)
    ]
    return time.perf_counter() - start, numpy.concatenate(
        [c.audio_float_array for c in chunks]
    )


def gpt2(contestant: str, folder: Path) -> Measured:
    """The losses of each step, and that of the trained module on the first batch."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name, text = "distilbert/distilgpt2", folder / "text.txt"
    text.write_text(" ".join(sentences(500, 30)))
    ids = AutoTokenizer.from_pretrained(name).encode(
        text.read_text(), return_tensors="pt"
    )
    batches = ids[0, : ids.numel() // 2048 * 2048].view(-1, 2, 1024)
    start = time.perf_counter()
    if contestant == "sluice":
        sys.argv[1:] = [str(text), str(folder / "trained")]
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            model = runpy.run_path(str(ROOT / "examples/python/fine_tune_gpt2.py"))[
                "gpt2"
            ]
        losses = [float(line.split()[-1]) for line in printed.getvalue().splitlines()]
    else:
        model = AutoModelForCausalLM.from_pretrained(name, use_cache=False)
        optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
        losses = []
        for batch in batches:
            loss = model(batch, labels=batch).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        model.save_pretrained(folder / "trained")
    seconds = time.perf_counter() - start
    with torch.no_grad():
        few = batches[0, :1, :64]
        return seconds, [*losses, model(few, labels=few).loss.item()]


JOBS = {job.__name__: job for job in (tiny, fastembed, piper, gpt2)}

if __name__ == "__main__":
    work, contestant, folder = sys.argv[1:]
    if contestant == "sluice" and work != "gpt2":
        import sluice.onnxruntime

        sluice.onnxruntime.install()
    seconds, results = JOBS[work](contestant, Path(folder))
    numpy.savez(Path(folder, contestant), seconds=seconds, results=results)

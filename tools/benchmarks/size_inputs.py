"""The requests of the size benchmark. All are seeded."""

import json
import subprocess
import wave
from pathlib import Path
from typing import Any

import numpy
from model_zoo import Inputs
from size_models import SMOLLM, WHISPER, cache_names

SENTENCES = [
    "The quick brown fox jumps over the lazy dog near the river.",
    "A sluice lets water through at the rate that its keeper chooses.",
    "Please close the window before you leave.",
    "On the first warm day of spring, the whole village walked down to the mill.",
    "Nobody knew how long the letter had been lying under the mat.",
    "Tomorrow will be cloudy, with light rain in the afternoon and a cold night.",
    "She counted the boats twice.",
    "If the train is late again, we shall take the bus and walk the last mile.",
]


def sentences_of_tokens(count: int) -> list[Inputs]:
    """Batches of 1 to 32 texts of up to 4 to 256 tokens, padded to the longest."""
    random = numpy.random.default_rng(0)
    requests = []
    for _ in range(count):
        batch, length = random.integers(1, 33), random.integers(4, 257)
        lengths = random.integers(length // 2, length + 1, (batch, 1))
        lengths[0] = length
        mask = (numpy.arange(length) < lengths).astype(numpy.int64)
        ids = random.integers(1000, 30000, mask.shape) * mask
        requests.append(
            {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * mask}
        )
    return requests


def empty_caches(names: list[str], heads: int, width: int) -> Inputs:
    return {name: numpy.zeros((1, heads, 0, width), numpy.float32) for name in names}


def prompt(length: int) -> Inputs:
    from transformers import AutoConfig, AutoTokenizer

    config = AutoConfig.from_pretrained(SMOLLM)
    ids = AutoTokenizer.from_pretrained(SMOLLM)(" ".join(SENTENCES * 3))["input_ids"]
    names = cache_names("past_key_values", config.num_hidden_layers)
    return {"input_ids": numpy.array([ids[:length]])} | empty_caches(
        names, config.num_key_value_heads, config.head_dim
    )


def speech(folder: Path) -> tuple[Inputs, Any]:
    """The first sentence, spoken, and Whisper's tokenizer."""
    from transformers import AutoConfig, WhisperProcessor

    path = folder / "sentence.wav"
    subprocess.run(["espeak-ng", "-s", "150", "-w", path, SENTENCES[0]], check=True)
    with wave.open(str(path)) as file:
        rate = file.getframerate()
        samples = numpy.frombuffer(file.readframes(file.getnframes()), numpy.int16)
    places = numpy.arange(0, len(samples), rate / 16000)
    audio = numpy.interp(places, numpy.arange(len(samples)), samples / 32768)
    processor = WhisperProcessor.from_pretrained(WHISPER)
    features = processor.feature_extractor(audio, sampling_rate=16000)["input_features"]
    start = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    config = AutoConfig.from_pretrained(WHISPER)
    heads = config.decoder_attention_heads
    names = cache_names("past_key_values", config.decoder_layers, "decoder.")
    inputs = {
        "input_features": numpy.ascontiguousarray(features, numpy.float32),
        "input_ids": numpy.array([processor.tokenizer.convert_tokens_to_ids(start)]),
    } | empty_caches(names, heads, config.d_model // heads)
    return inputs, processor.tokenizer


def phonemes(sentence: str) -> str:
    command = ["espeak-ng", "-q", "--ipa", "-v", "en-us", sentence]
    return " ".join(subprocess.check_output(command, text=True).split()) + "."


def piper_requests(folder: Path) -> list[Inputs]:
    table = json.loads((folder / "model.json").read_text())["phoneme_id_map"]
    requests = []
    for sentence in SENTENCES:
        known = [symbol for symbol in phonemes(sentence) if symbol in table]
        ids = [table[symbol][0] for symbol in "_".join(["^", *known, "$"])]
        requests.append(
            {
                "input": numpy.array([ids]),
                "input_lengths": numpy.array([len(ids)]),
                # The first and the last scale the noise.
                "scales": numpy.array([0, 1, 0], numpy.float32),
            }
        )
    return requests


def kokoro_requests(folder: Path) -> list[Inputs]:
    table = json.loads((folder / "model.json").read_text())["model"]["vocab"]
    style = numpy.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(numpy.float32)
    return [
        {
            "input_ids": numpy.array(
                [[0, *(table[s] for s in phonemes(sentence) if s in table), 0]]
            ),
            "style": style,
            "speed": numpy.ones(1, numpy.float32),
        }
        for sentence in SENTENCES[:4]
    ]


def pictures(_folder: Path) -> list[Inputs]:
    random = numpy.random.default_rng(0)
    return [{"image": random.random((1, 3, 320, 320), numpy.float32)} for _ in range(8)]


def write_small_model(path: Path) -> None:
    """Softmax(Relu(x w)) over [batch, length, 16]."""
    from onnx import TensorProto, helper, numpy_helper, save

    weights = numpy.random.default_rng(0).standard_normal((16, 16), numpy.float32)
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", "length", 16])
        for name in "xy"
    )
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["product"]),
        helper.make_node("Relu", ["product"], ["hidden"]),
        helper.make_node("Softmax", ["hidden"], ["y"]),
    ]
    table = [numpy_helper.from_array(weights, "w")]
    graph = helper.make_graph(nodes, "small", [x], [y], table)
    opsets = [helper.make_opsetid("", 17)]
    save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)

"""Turns texts into unit vectors with a sentence-transformers model of the BERT or XLM-RoBERTa kind.

Its few layers are run in NumPy from the published weights, which needs neither PyTorch nor a converted copy.
ONNX Runtime would need one of each model that a user names, and lacks wheels for some of our hosts.
"""

import json
from collections.abc import Sequence
from pathlib import Path

import huggingface_hub
import ml_dtypes  # noqa: F401  # teaches NumPy the bfloat16 that weights come in
import numpy as np
from safetensors.numpy import load_file
from tokenizers import Tokenizer, Truncation

from reachbox.calls.search.keywords import Floats

CONFIG, POOLING, TOKENIZER, WEIGHTS = "config.json", "1_Pooling/config.json", "tokenizer.json", "model.safetensors"
FILES = CONFIG, POOLING, TOKENIZER, WEIGHTS
MAX_TOKENS = 256
_WORDS = "embeddings.word_embeddings.weight"


def fetch(model: str) -> Path:
    """The folder that ``model`` is or is cached in. The hub is asked only if there is none."""
    if Path(model).is_absolute():
        return Path(model)
    cached = [huggingface_hub.try_to_load_from_cache(model, name) for name in FILES]
    if all(isinstance(path, str) for path in cached):
        return Path(str(cached[0])).parent
    return Path(huggingface_hub.snapshot_download(model, allow_patterns=list(FILES)))


class Encoder:
    def __init__(self, folder: Path) -> None:
        config = json.loads((folder / CONFIG).read_bytes())
        if config["model_type"] not in ("bert", "xlm-roberta") or config["hidden_act"] != "gelu":
            raise ValueError(f"a model of type {config['model_type']} cannot be run; choose a bert or xlm-roberta one")
        self._layers, self._heads = config["num_hidden_layers"], config["num_attention_heads"]
        self._epsilon = config["layer_norm_eps"]
        self._first_position = 0 if config["model_type"] == "bert" else config["pad_token_id"] + 1
        self._by_first_token = json.loads((folder / POOLING).read_bytes())["pooling_mode_cls_token"]
        tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
        tokenizer.padding, tokenizer.truncation = None, Truncation(MAX_TOKENS)
        self._tokenizer = tokenizer.compile()
        weights = load_file(folder / WEIGHTS)
        self._words = weights.pop(_WORDS)  # most of the model, so it stays as narrow as it came
        self._weights = {name: value.astype(np.float32) for name, value in weights.items()}

    def encode(self, texts: Sequence[str]) -> Floats:
        """One row for each text. Texts of one length go together, so that nothing is padded."""
        tokens = [self._tokenizer.encode(text).ids for text in texts]
        vectors = np.empty((len(texts), self._words.shape[1]), np.float32)
        for length in set(map(len, tokens)):
            rows = [row for row, ids in enumerate(tokens) if len(ids) == length]
            states = self._states([tokens[row] for row in rows])
            vectors[rows] = states[:, 0] if self._by_first_token else states.mean(axis=1)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors

    def _states(self, tokens: list[list[int]]) -> Floats:
        positions = self._weights["embeddings.position_embeddings.weight"][self._first_position :][: len(tokens[0])]
        segment = self._weights["embeddings.token_type_embeddings.weight"][0]
        x = self._normed("embeddings", self._words[np.array(tokens)].astype(np.float32) + positions + segment)
        for layer in (f"encoder.layer.{number}" for number in range(self._layers)):
            attended = self._linear(f"{layer}.attention.output.dense", self._attention(f"{layer}.attention.self", x))
            x = self._normed(f"{layer}.attention.output", x + attended)
            wide = self._linear(f"{layer}.intermediate.dense", x)
            wide *= 0.5 + 0.5 * np.tanh(wide * (0.7978846 + 0.0356774 * wide * wide))  # GELU
            x = self._normed(f"{layer}.output", x + self._linear(f"{layer}.output.dense", wide))
        return x

    def _attention(self, name: str, x: Floats) -> Floats:
        query, key, value = (
            self._linear(f"{name}.{part}", x).reshape(*x.shape[:2], self._heads, -1).swapaxes(1, 2)
            for part in ("query", "key", "value")
        )
        scores = query @ key.swapaxes(2, 3) / query.shape[-1] ** 0.5
        shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
        mixed: Floats = shares / shares.sum(axis=-1, keepdims=True) @ value
        return mixed.swapaxes(1, 2).reshape(x.shape)

    def _linear(self, name: str, x: Floats) -> Floats:
        flat: Floats = x.reshape(-1, x.shape[-1]) @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]
        return flat.reshape(*x.shape[:-1], -1)

    def _normed(self, name: str, x: Floats) -> Floats:
        x = (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + self._epsilon)
        scaled: Floats = x * self._weights[f"{name}.LayerNorm.weight"] + self._weights[f"{name}.LayerNorm.bias"]
        return scaled

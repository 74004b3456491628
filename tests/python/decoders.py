"""Small random checkpoints of each family of language model, and their logits in NumPy."""

import json

import numpy as np
from safetensors.numpy import save_file

COMMON = {
    "vocab_size": 1100,
    "hidden_size": 48,
    "intermediate_size": 88,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1300,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
    "tie_word_embeddings": False,
    "bos_token_id": 1,
    "eos_token_id": None,
}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}
FAMILIES = {
    "llama": {"model_type": "llama", "num_key_value_heads": 6, "attention_bias": True},
    "llama3": {
        "model_type": "llama",
        "rope_scaling": LLAMA3,
        "tie_word_embeddings": True,
        "max_position_embeddings": 131072,
    },
    "mistral": {"model_type": "mistral", "sliding_window": 9, "head_dim": 20},
    "qwen2": {"model_type": "qwen2", "num_key_value_heads": 1, "tie_word_embeddings": True},
    "qwen3": {"model_type": "qwen3", "head_dim": 16, "rope_theta": 1e6},
}


class Checkpoint:
    """Norms and biases are random too, since their usual first values hide dropped operations."""

    def __init__(self, family, **changes):
        self.config = config = COMMON | FAMILIES[family] | changes
        width, hidden = config["hidden_size"], config["intermediate_size"]
        self.head = head = config.get("head_dim", width // config["num_attention_heads"])
        queries, keys = head * config["num_attention_heads"], head * config["num_key_value_heads"]
        layer = {
            "input_layernorm.weight": [width],
            "post_attention_layernorm.weight": [width],
            "mlp.gate_proj.weight": [hidden, width],
            "mlp.up_proj.weight": [hidden, width],
            "mlp.down_proj.weight": [width, hidden],
        }
        attention = {"q": [queries, width], "k": [keys, width], "v": [keys, width]}
        for name, shape in (attention | {"o": [width, queries]}).items():
            layer[f"self_attn.{name}_proj.weight"] = shape
            if config.get("attention_bias") or (family == "qwen2" and name != "o"):
                layer[f"self_attn.{name}_proj.bias"] = shape[:1]
            if family == "qwen3" and name in "qk":
                layer[f"self_attn.{name}_norm.weight"] = [head]
        table = [config["vocab_size"], width]
        shapes = {"model.embed_tokens.weight": table, "model.norm.weight": [width]}
        if not config["tie_word_embeddings"]:
            shapes["lm_head.weight"] = table
        for i in range(config["num_hidden_layers"]):
            shapes |= {f"model.layers.{i}.{name}": shape for name, shape in layer.items()}
        rng = np.random.default_rng(0)
        self.weights = {}
        for name, shape in shapes.items():
            spread = 1.5 / shape[1] ** 0.5 if len(shape) == 2 else 0.3
            self.weights[name] = rng.normal("norm" in name, spread, shape).astype(np.float32)

    def save(self, folder):
        folder.mkdir(exist_ok=True)
        (folder / "config.json").write_text(json.dumps(self.config))
        save_file(self.weights, folder / "model.safetensors")
        return folder

    def logits(self, tokens):
        """In float64, over the whole sequence and with no cache."""
        table = self.weights["model.embed_tokens.weight"]
        x = table[tokens].astype(np.float64)
        for i in range(self.config["num_hidden_layers"]):
            layer = f"model.layers.{i}."
            x = x + self._attend(layer + "self_attn.", self._norm(layer + "input_layernorm", x))
            unit = self._norm(layer + "post_attention_layernorm", x)
            gate, up = (self._linear(f"{layer}mlp.{name}_proj", unit) for name in ["gate", "up"])
            x = x + self._linear(layer + "mlp.down_proj", gate / (1 + np.exp(-gate)) * up)
        return self._norm("model.norm", x) @ self.weights.get("lm_head.weight", table).T

    def _linear(self, name, x):
        return x @ self.weights[name + ".weight"].T + self.weights.get(name + ".bias", 0)

    def _norm(self, name, x):
        if name + ".weight" not in self.weights:
            return x
        power = (x**2).mean(-1, keepdims=True) + self.config["rms_norm_eps"]
        return x / np.sqrt(power) * self.weights[name + ".weight"]

    def _rotate(self, x):
        speeds = self.config["rope_theta"] ** -np.linspace(0, 1, self.head // 2, endpoint=False)
        if scaling := self.config.get("rope_scaling"):
            turns = speeds * scaling["original_max_position_embeddings"] / (2 * np.pi)
            band = [scaling["low_freq_factor"], scaling["high_freq_factor"]]
            speeds = speeds * np.interp(turns, band, [1 / scaling["factor"], 1])
        real, imaginary = np.split(x, 2, -1)
        turned = (real + 1j * imaginary) * np.exp(1j * np.outer(np.arange(x.shape[1]), speeds))
        return np.concatenate([turned.real, turned.imag], -1)

    def _attend(self, name, x):
        def heads(part):
            split = self._linear(f"{name}{part}_proj", x).reshape(len(x), -1, self.head)
            own = self._norm(f"{name}{part}_norm", split).swapaxes(0, 1)
            return own.repeat(self.config["num_attention_heads"] // len(own), 0)

        scores = self._rotate(heads("q")) @ self._rotate(heads("k")).swapaxes(1, 2)
        age = np.subtract.outer(np.arange(len(x)), np.arange(len(x)))
        visible = (age >= 0) & (age < self.config.get("sliding_window", len(x)))
        weights = np.exp(scores / self.head**0.5) * visible
        mixed = weights / weights.sum(-1, keepdims=True) @ heads("v")
        return self._linear(name + "o_proj", mixed.swapaxes(0, 1).reshape(len(x), -1))


def assert_greedy(checkpoint, prompt, tokens, slack=1e-4):
    logits = checkpoint.logits(prompt + tokens[:-1])[len(prompt) - 1 :]
    np.testing.assert_allclose(logits[np.arange(len(tokens)), tokens], logits.max(1), atol=slack)

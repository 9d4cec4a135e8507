"""The models that tests use. They are fetched first, since tests reach only loopback."""

import importlib.util
import shutil
import warnings

from ampere import ModelError

WEIGHTS = ["*.json", "*.safetensors", "*.jinja", "*.model", "*.txt"]
OLLAMA = shutil.which("ollama")
SERVED = "HuggingFaceTB/SmolLM2-360M-Instruct"
MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": WEIGHTS,
    "Xenova/all-MiniLM-L6-v2": ["tokenizer.json", "onnx/model.onnx"],
    **({SERVED: WEIGHTS} if OLLAMA else {}),
}


def folder_of(name):
    from ampere.relay.providers.embedded.hub import fetch

    return fetch(name, MODELS[name])


def fetch_all():
    for name in MODELS if importlib.util.find_spec("huggingface_hub") else ():
        try:
            folder_of(name)
        except ModelError as error:  # only the tests that need it will fail
            warnings.warn(f"{name}: {error}", stacklevel=1)

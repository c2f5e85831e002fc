"""Models: where they come from, how they are built, and how each family runs.

The rest of the engine asks `registry.ModelRegistry` for a model, and uses it through one of four
interfaces:

    chat.ChatModel          llama/, remote
    recogniser.Recogniser   whisper/, sherpa
    voice.Voice             piper, piper_pinyin, kokoro (with misaki and pinyin)
    translator.Translator   marian and t5 (through seq2seq and batching), chat_translator, remote

`silero`, `turn_end`, `embedder` and `ppocr` are used directly. `store/` downloads, builds and
caches the files, and `onnx/` runs and writes the graphs.

A family's builder (`NAME_build.py`, or `build.py` in its package) runs in a process of its own,
so the server never imports onnx, safetensors or gguf to run a model. To add a family, write its
module, list its models in `store/catalog.toml`, and name it in `store/families.py`.
"""

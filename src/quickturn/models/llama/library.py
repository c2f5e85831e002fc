"""llama.cpp through its C interface: a GGUF model, its vocabulary, its context and its samplers.

The wheels that cover every platform wrap only llama.cpp's HTTP server, which opens a port, takes
over SIGINT and hides the cache. We load the library inside them instead. The two parameter structs
are passed by value, so they must match the build that pyproject.toml pins.
"""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib.util import find_spec
from mmap import mmap
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from cffi import FFI
from numpy.typing import NDArray

from quickturn.models.chat import Sampling
from quickturn.models.onnx.providers import (
    allows_gpu_layers,
    preload_nvidia_libraries,
    record_placement,
)
from quickturn.runtime.errors import ModelError
from quickturn.runtime.machine import require_avx2

LOG_LEVEL_ERROR = 4
_WITHOUT_LLAMA = "To do without it, give --llm the URL of a chat server."

ffi: Any = FFI()
ffi.cdef("""
typedef struct {
    void *devices, *buffer_overrides;
    int n_gpu_layers, split_mode, load_mode, lazy_mode, main_gpu;
    void *tensor_split, *progress_callback, *progress_data, *kv_overrides;
    bool flags[6];
} model_params;
typedef struct {
    uint32_t n_ctx, n_batch, n_ubatch, n_seq_max, n_rs_seq, n_outputs_max, n_outputs_max_per_seq;
    int n_threads, n_threads_batch;
    int ctx_type, rope_scaling_type, pooling_type, attention_type, flash_attn_type;
    float rope_and_yarn[6]; uint32_t yarn_orig_ctx; float defrag_thold;
    void *cb_eval, *cb_eval_data;
    int type_k, type_v;
    size_t moe_cache_size;
    void *abort_callback, *abort_data;
    bool embeddings, offload_kqv, no_perf, op_offload, swa_full, kv_unified;
    void *samplers; size_t n_samplers; void *ctx_other;
} context_params;
typedef struct {
    int n_tokens; int *token; void *embd; int *pos, *n_seq_id, **seq_id; int8_t *logits;
} batch;
typedef struct { bool no_perf; } chain_params;
typedef struct { void *data; size_t size; int64_t selected; bool sorted; } candidates;

void llama_backend_init(void);
bool llama_supports_gpu_offload(void);
void llama_log_set(void (*)(int, const char *, void *), void *);
model_params llama_model_default_params(void);
context_params llama_context_default_params(void);
void *llama_model_load_from_file(const char *, model_params);
void *llama_init_from_model(void *, context_params);
void llama_set_n_threads(void *, int, int);
uint32_t llama_n_ctx(void *);
void llama_free(void *);
void llama_model_free(void *);
int llama_model_n_ctx_train(void *);
bool llama_model_is_recurrent(void *);
bool llama_model_is_hybrid(void *);
const char *llama_model_chat_template(void *, const char *);
int llama_model_meta_val_str(void *, const char *, char *, size_t);

void *llama_model_get_vocab(void *);
int llama_vocab_n_tokens(void *);
int llama_vocab_bos(void *);
int llama_vocab_eos(void *);
bool llama_vocab_get_add_bos(void *);
int llama_vocab_get_attr(void *, int);
bool llama_vocab_is_eog(void *, int);
int llama_tokenize(void *, const char *, int, int *, int, bool, bool);
int llama_token_to_piece(void *, int, char *, int, int, bool);

batch llama_batch_get_one(int *, int);
int llama_decode(void *, batch);
void llama_synchronize(void *);
float *llama_get_logits_ith(void *, int);
void *llama_get_memory(void *);
bool llama_memory_seq_rm(void *, int, int, int);
void llama_memory_seq_add(void *, int, int, int, int);
bool llama_memory_can_shift(void *);
size_t llama_state_seq_get_size(void *, int);
size_t llama_state_seq_get_data(void *, char *, size_t, int);
size_t llama_state_seq_set_data(void *, const char *, size_t, int);

void *llama_sampler_chain_init(chain_params);
void llama_sampler_chain_add(void *, void *);
void *llama_sampler_init_penalties(int, int, float, float, float);
void *llama_sampler_init_greedy(void);
void *llama_sampler_init_top_k(int);
void *llama_sampler_init_top_p(float, size_t);
void *llama_sampler_init_temp(float);
void *llama_sampler_init_dist(uint32_t);
void *llama_sampler_init_grammar(void *, const char *, const char *);
void llama_sampler_apply(void *, candidates *);
void llama_sampler_accept(void *, int);
int llama_sampler_sample(void *, void *, int);
void llama_sampler_free(void *);
""")

recent_errors: deque[str] = deque(maxlen=4)


def _log(level: int, text: Any, _: Any) -> None:
    if level == LOG_LEVEL_ERROR:
        recent_errors.append(ffi.string(text).decode(errors="replace").strip())


_log_callback = ffi.callback("void(int, const char *, void *)", _log)


@cache
def library() -> Any:
    """Load llama.cpp once, and return its C functions."""
    require_avx2("A local chat model", _WITHOUT_LLAMA)
    # OpenMP's threads spin at every barrier, and after a token on the cores that the next model
    # needs. Beside one busy process, a token took 340 ms at 20,000 spins and 60 ms at 1,000.
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    preload_nvidia_libraries()  # which its CUDA build is linked to, whatever the provider
    # xllamacpp exports the C interface everywhere but on Windows.
    try:
        if sys.platform == "win32":
            path = _package("llama_cpp_py_sync") / "llama.dll"
            llama = ffi.dlopen(str(path), 0x1100)  # look for its dependencies beside it
        else:
            llama = ffi.dlopen(str(next(_package("xllamacpp").glob("xllamacpp*.so"))))
    except OSError as error:
        remedy = ""
        if sys.platform == "win32":  # whose error never names the missing library
            remedy = "It needs Microsoft's Visual C++ Redistributable, which has OpenMP. "
        elif "libgomp" in str(error):
            remedy = "It needs OpenMP: install libgomp1 on Debian or Ubuntu, or libgomp on Fedora. "
        elif "libcu" in str(error):
            remedy = "Its CUDA build needs an NVIDIA driver, and the gpu extra. "
        raise ModelError(f"Cannot load llama.cpp. {remedy}{_WITHOUT_LLAMA} ({error})") from None
    llama.llama_log_set(_log_callback, ffi.NULL)
    llama.llama_backend_init()
    return llama


def _package(name: str) -> Path:
    spec = find_spec(name)
    assert spec and spec.origin, f"{name} is a dependency"
    return Path(spec.origin).parent


MAX_BATCH_TOKENS = 128
SEQUENCES = 8  # they share one context. The first is the one that reads prompts
# llama.cpp touches all of a context's memory, so any but the first opens small and grows.
OPENING_CONTEXT_TOKENS = 1024
NO_ROOM = 1  # from llama_decode, which has then changed nothing
TOP_K = 40
PENALTY_WINDOW_TOKENS = 256
RANDOM_SEED = 0xFFFFFFFF
# Token attributes.
CONTROL = 1 << 3
USER_DEFINED = 1 << 4
_CANDIDATE = np.dtype([("token", np.int32), ("logit", np.float32), ("p", np.float32)])

# Picks the token that follows a row of the last read, where -1 is its last.
Sampler: TypeAlias = Callable[[int], int]


class _ChosenContext(threading.local):
    index = 0
    threads = 1


class Llama:
    """A loaded GGUF model, and its contexts, which hold the sequences of tokens that it has read.

    A thread works in the first context until it calls `use`. Two must not work in one at once.
    """

    def __init__(self, path: Path, context_tokens: int, threads: int) -> None:
        c = library()
        self._c = c
        recent_errors.clear()
        on_gpu = allows_gpu_layers() and c.llama_supports_gpu_offload()
        record_placement(path, "gpu" if on_gpu else "cpu")
        self.on_gpu = bool(on_gpu)
        loading = c.llama_model_default_params()
        loading.n_gpu_layers = -1 if on_gpu else 0  # all or none
        self._model = c.llama_model_load_from_file(os.fsencode(path), loading)
        _require(self._model, f"load {path}")
        self.context_tokens: int = min(context_tokens, c.llama_model_n_ctx_train(self._model))
        # Whether it can forget the end of a sequence and keep the rest.
        self.rewinds = not (
            c.llama_model_is_recurrent(self._model) or c.llama_model_is_hybrid(self._model)
        )
        params = c.llama_context_default_params()
        params.n_seq_max = SEQUENCES if self.rewinds else 1
        params.kv_unified = True
        params.offload_kqv = on_gpu
        params.op_offload = on_gpu
        params.n_ctx = self.context_tokens
        params.n_batch = MAX_BATCH_TOKENS
        params.n_ubatch = MAX_BATCH_TOKENS
        params.n_threads = threads
        params.n_threads_batch = threads
        # On a CPU, flash attention took 38 ms a token after 1,000 tokens, and plain attention 25.
        params.flash_attn_type = 0
        self._params = params
        self._chosen = _ChosenContext()
        self._contexts = {0: c.llama_init_from_model(self._model, params)}
        _require(self._context, f"run {path}")
        self.cuts = self.rewinds and c.llama_memory_can_shift(c.llama_get_memory(self._context))
        self.architecture = self.metadata("general.architecture")
        self._vocabulary = c.llama_model_get_vocab(self._model)
        self._size: int = c.llama_vocab_n_tokens(self._vocabulary)

        template = c.llama_model_chat_template(self._model, ffi.NULL)
        self.template: str | None = ffi.string(template).decode() if template else None
        self.bos_text = self._token_text(c.llama_vocab_bos(self._vocabulary))
        self.eos_text = self._token_text(c.llama_vocab_eos(self._vocabulary))
        self.adds_bos: bool = c.llama_vocab_get_add_bos(self._vocabulary)
        # Tags such as <tool_response> are tokens of their own, without being marked as control.
        kinds = (c.llama_vocab_get_attr(self._vocabulary, token) for token in range(self._size))
        self.control_texts = [
            self._token_text(token)
            for token, kind in enumerate(kinds)
            if kind & CONTROL or (kind & USER_DEFINED and self._token_text(token).startswith("<"))
        ]

    @property
    def context_index(self) -> int:
        """The number of the context that this thread works in."""
        return self._chosen.index

    def use(self, index: int, threads: int) -> None:
        """Have this thread work in a context, on so many threads. Its first use opens it."""
        if index not in self._contexts:
            self._contexts[index] = self._open_context(OPENING_CONTEXT_TOKENS, threads)
        self._chosen.index = index
        self._chosen.threads = threads
        self._c.llama_set_n_threads(self._context, threads, threads)

    def measure_context_bytes(self) -> int:
        """Return the size of one context's KV cache. It empties the first sequence."""
        sizes = []
        for _ in range(2):
            self.read([0], predict=0)
            sizes.append(self._c.llama_state_seq_get_size(self._context, 0))
        self.rewind(0)
        return int(sizes[0] + (sizes[1] - sizes[0]) * self.context_tokens)

    def metadata(self, key: str) -> str:
        """Return a short value of the file's metadata as text, or "" if it has none."""
        value = ffi.new("char[]", 64)
        self._c.llama_model_meta_val_str(self._model, key.encode(), value, len(value))
        return str(ffi.string(value).decode(errors="replace"))

    def tokenize(self, text: str) -> list[int]:
        """Convert text to tokens. The name of a control token in the text becomes that token."""
        data = text.encode(errors="replace")
        buffer = ffi.new("int[]", 3 * len(data) + 8)
        count = self._c.llama_tokenize(
            self._vocabulary, data, len(data), buffer, len(buffer), False, True
        )
        return list(buffer[0:count])

    def piece(self, token: int, *, control: bool = False) -> bytes:
        """Return a token's bytes. A control token has none, unless `control` asks for its name."""
        buffer = ffi.new("char[]", 1024)
        count = self._c.llama_token_to_piece(
            self._vocabulary, token, buffer, len(buffer), 0, control
        )
        return bytes(ffi.buffer(buffer, count))

    def ends_reply(self, token: int) -> bool:
        """Whether the token is one that ends a reply."""
        return bool(self._c.llama_vocab_is_eog(self._vocabulary, token))

    def read(self, tokens: Sequence[int], *, predict: int, into: Sequence[int] = ()) -> None:
        """Append tokens to the first sequence, or each token `into` a sequence of its own.

        A sampler may then be called on the last `predict` rows.
        """
        ids = ffi.new("int[]", list(tokens))
        wanted = ffi.new("int8_t[]", [0] * (len(tokens) - predict) + [1] * predict)
        batch = self._c.llama_batch_get_one(ids, len(tokens))
        batch.logits = wanted
        if into:  # the locals keep the arrays alive
            sequences = ffi.new("int[]", list(into))
            ones = ffi.new("int[]", [1] * len(into))
            each = ffi.new("int *[]", [sequences + row for row in range(len(into))])
            batch.n_seq_id = ones
            batch.seq_id = each
        status = self._c.llama_decode(self._context, batch)
        while status == NO_ROOM and self._grow():
            status = self._c.llama_decode(self._context, batch)
        _require(status == 0, "read the prompt")
        self._c.llama_synchronize(self._context)

    def rewind(self, length: int, sequence: int = 0) -> bool:
        """Keep a sequence's first tokens, and return whether that worked.

        Recurrent and hybrid models refuse any length but zero.
        """
        memory = self._c.llama_get_memory(self._context)
        return bool(self._c.llama_memory_seq_rm(memory, sequence, length, -1))

    def cut(self, start: int, stop: int) -> None:
        """Take these tokens out of the first sequence, and move the later ones up, if it `cuts`.

        Their keys are turned to their new positions only by the next read, so read before saving.
        """
        memory = self._c.llama_get_memory(self._context)
        self._c.llama_memory_seq_rm(memory, 0, start, stop)
        self._c.llama_memory_seq_add(memory, 0, stop, -1, start - stop)

    def save(self, sequence: int = 0) -> mmap:
        """Copy a sequence's KV cache out of the context."""
        # Mapped, so that the system gets it back: the allocator kept 100 MB of freed states.
        state = mmap(-1, self._c.llama_state_seq_get_size(self._context, sequence))
        self._c.llama_state_seq_get_data(
            self._context, ffi.from_buffer(state), len(state), sequence
        )
        return state

    def restore(self, state: mmap, sequence: int = 0) -> None:
        """Load a saved KV cache into a sequence."""
        data = ffi.from_buffer(state)
        while not self._c.llama_state_seq_set_data(self._context, data, len(state), sequence):
            _require(self._grow(), "restore a conversation")

    def sampler(self, sampling: Sampling) -> Sampler:
        """Return the function that picks one reply's tokens."""
        c = self._c
        if sampling.grammar:
            rules = sampling.grammar.encode(errors="replace")
            grammar = c.llama_sampler_init_grammar(self._vocabulary, rules, b"root")
            _require(grammar, "read the grammar")
            return partial(self._likeliest_allowed, ffi.gc(grammar, c.llama_sampler_free))
        stages = []
        penalties = (sampling.frequency_penalty, sampling.presence_penalty)
        if any(penalties):
            stages.append(
                c.llama_sampler_init_penalties(self._size, PENALTY_WINDOW_TOKENS, 1.0, *penalties)
            )
        if sampling.temperature == 0:
            stages.append(c.llama_sampler_init_greedy())
        else:
            seed = RANDOM_SEED if sampling.seed is None else sampling.seed % RANDOM_SEED
            stages += [
                c.llama_sampler_init_top_k(sampling.top_k or TOP_K),
                c.llama_sampler_init_temp(sampling.temperature),
                c.llama_sampler_init_top_p(sampling.top_p, 1),
                c.llama_sampler_init_dist(seed),
            ]
        chain = ffi.gc(c.llama_sampler_chain_init([True]), c.llama_sampler_free)
        for stage in stages:
            c.llama_sampler_chain_add(chain, stage)
        return lambda row: int(c.llama_sampler_sample(chain, self._context, row))

    def likeliest(self) -> tuple[int, float]:
        """Return the likeliest next token and its log probability."""
        logits = self._logits(-1)
        token = int(logits.argmax())
        return token, -float(np.log(np.exp(logits - logits[token]).sum()))

    def rule_out(self, tokens: Sequence[int]) -> None:
        """Forbid these tokens as the next one."""
        self._logits(-1)[list(tokens)] = -np.inf

    def close(self) -> None:
        """Free the contexts and the model."""
        while self._contexts:
            self._c.llama_free(self._contexts.popitem()[1])
        self._c.llama_model_free(self._model)
        self._model = ffi.NULL

    def __del__(self) -> None:
        """Free a model that was dropped without `close`, as when replies were still using it."""
        if getattr(self, "_contexts", None):
            self.close()

    @property
    def _context(self) -> Any:
        return self._contexts[self._chosen.index]

    def _open_context(self, tokens: int, threads: int) -> Any:
        params = ffi.new("context_params *", self._params)[0]
        params.n_ctx = min(tokens, self.context_tokens)
        params.n_threads = threads
        params.n_threads_batch = threads
        context = self._c.llama_init_from_model(self._model, params)
        _require(context, "open another context")
        return context

    def _grow(self) -> bool:
        """Move this thread's sequences to a context twice as long, unless it has its full size."""
        old = self._context
        tokens = self._c.llama_n_ctx(old)
        if tokens >= self.context_tokens:
            return False
        recent_errors.clear()
        states = [self.save(sequence) for sequence in range(self._params.n_seq_max)]
        self._contexts[self._chosen.index] = self._open_context(2 * tokens, self._chosen.threads)
        self._c.llama_free(old)
        for sequence, state in enumerate(states):
            self.restore(state, sequence)
        return True

    def _logits(self, row: int) -> NDArray[np.float32]:
        scores = self._c.llama_get_logits_ith(self._context, row)
        return np.frombuffer(ffi.buffer(scores, 4 * self._size), np.float32)

    def _likeliest_allowed(self, grammar: Any, row: int) -> int:
        """Pick the likeliest token that the grammar allows, trying the top few before all.

        In a sampler chain, a grammar would test every token, and a dead end would abort the
        process.
        """
        logits = self._logits(row)
        for tokens in np.argpartition(logits, -TOP_K)[-TOP_K:], np.arange(self._size):
            rows = np.zeros(len(tokens), _CANDIDATE)
            rows["token"] = tokens
            rows["logit"] = logits[tokens]
            data = ffi.from_buffer(rows)
            self._c.llama_sampler_apply(grammar, ffi.new("candidates *", [data, len(rows), -1]))
            best = rows[rows["logit"].argmax()]
            if np.isfinite(best["logit"]):
                token = int(best["token"])
                self._c.llama_sampler_accept(grammar, token)
                return token
        raise ModelError("The model has no token that the grammar allows.")

    def _token_text(self, token: int) -> str:
        return self.piece(token, control=True).decode(errors="replace") if token >= 0 else ""


def _require(succeeded: object, action: str) -> None:
    if not succeeded:
        cause = recent_errors[0] if recent_errors else "it gave no reason"
        raise ModelError(f"llama.cpp cannot {action}: {cause}")

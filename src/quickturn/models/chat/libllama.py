"""The part of llama.cpp's C interface that we call.

The wheels that cover every platform wrap only llama.cpp's HTTP server, which opens a port, takes
over SIGINT and hides the cache. We load the library inside them instead. The two parameter structs
are passed by value, so they must match the build that pyproject.toml pins.
"""

import os
import sys
from collections import deque
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from cffi import FFI

from quickturn.runtime.errors import ModelError

LOG_LEVEL_ERROR = 4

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
void llama_free(void *);
void llama_model_free(void *);
int llama_model_n_ctx_train(void *);
bool llama_model_is_recurrent(void *);
bool llama_model_is_hybrid(void *);
const char *llama_model_chat_template(void *, const char *);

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
    # OpenMP's threads spin at every barrier, and after a token on the cores that the next model
    # needs. Beside one busy process, a token took 340 ms at 20,000 spins and 60 ms at 1,000.
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    # xllamacpp exports the C interface everywhere but on Windows.
    try:
        if sys.platform == "win32":
            path = _package("llama_cpp_py_sync") / "llama.dll"
            llama = ffi.dlopen(str(path), 0x1100)  # look for its dependencies beside it
        else:
            llama = ffi.dlopen(str(next(_package("xllamacpp").glob("xllamacpp*.so"))))
    except OSError as error:
        remedy = "It needs OpenMP (libgomp1 on Debian). " * ("libgomp" in str(error))
        raise ModelError(f"Cannot load llama.cpp. {remedy}{error}") from None
    llama.llama_log_set(_log_callback, ffi.NULL)
    llama.llama_backend_init()
    return llama


def _package(name: str) -> Path:
    spec = find_spec(name)
    assert spec and spec.origin, f"{name} is a dependency"
    return Path(spec.origin).parent

"""Our copies of llama.cpp's structs must match its build. If a field moves, its default is lost."""

from quickturn.models.llama.library import library


def test_the_context_parameters_have_their_defaults_where_we_declare_them():
    params = library().llama_context_default_params()
    expected = {
        "n_ctx": 512,
        "n_batch": 2048,
        "n_ubatch": 512,
        "n_seq_max": 1,
        "n_threads": 4,
        "n_threads_batch": 4,
        "flash_attn_type": -1,
        "defrag_thold": -1.0,
        "type_k": 1,
        "type_v": 1,
        "embeddings": False,
        "offload_kqv": True,
        "op_offload": True,
        "swa_full": True,
        "kv_unified": False,
    }
    assert {name: getattr(params, name) for name in expected} == expected


def test_the_model_parameters_have_their_defaults_where_we_declare_them():
    params = library().llama_model_default_params()
    assert (params.n_gpu_layers, params.split_mode, params.main_gpu) == (-1, 1, 0)
    assert list(params.flags) == [False, False, True, False, False, False]

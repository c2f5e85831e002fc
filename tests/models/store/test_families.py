import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import quickturn.models
from quickturn.models.store.families import BUILD_FORMATS, BUILDERS

BUILD_TIME_LIBRARIES = {"onnx", "safetensors", "gguf", "ml_dtypes"}
EXTRA_LIBRARIES = {"sacrebleu", "cv2", "PIL"}
NOT_RUN_BY_A_SERVER = (
    "build",
    "comparison",
    "float16",
    "graph",
    "random_weights",
    "rewriting",
    "__init__",
)


@pytest.mark.parametrize("builder", BUILDERS, ids=lambda builder: builder.module)
def test_each_builder_exists_and_has_a_format(builder):
    assert callable(import_module(builder.module).build)
    assert builder.job in BUILD_FORMATS


def test_running_models_needs_no_build_time_library_and_no_extra():
    root = Path(quickturn.models.__file__).parent
    modules = [
        ".".join(["quickturn.models", *path.relative_to(root).with_suffix("").parts])
        for path in root.rglob("*.py")
        if not path.stem.endswith(NOT_RUN_BY_A_SERVER)
    ]
    code = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not (BUILD_TIME_LIBRARIES | EXTRA_LIBRARIES) & set(imported)

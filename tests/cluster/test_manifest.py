import re
from pathlib import Path

import pytest
import yaml

from quickturn.runtime.errors import InputError

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::DeprecationWarning:ray")]

MANIFEST = Path(__file__).parents[2] / "deploy" / "ray-service.yaml"


def test_the_manifest_suits_this_ray_and_its_application_wants_keys_and_a_database(monkeypatch):
    ray = pytest.importorskip("ray", reason="It needs the cluster extra.")
    from ray._common.utils import import_attr
    from ray.serve._private.api import call_user_app_builder_with_args_if_necessary as call
    from ray.serve.schema import ServeDeploySchema

    spec = yaml.safe_load(MANIFEST.read_text())["spec"]
    assert spec["rayClusterConfig"]["rayVersion"] == ray.__version__
    [app] = ServeDeploySchema.model_validate(yaml.safe_load(spec["serveConfigV2"])).applications
    for name, value in ("QUICKTURN_API_KEYS", "key"), ("QUICKTURN_DATABASE_URL", "postgresql://"):
        with pytest.raises(InputError, match=name):
            call(import_attr(app.import_path), app.args)
        monkeypatch.setenv(name, value)
    assert isinstance(call(import_attr(app.import_path), app.args), ray.serve.Application)


def test_no_pod_gets_a_services_variables_or_hides_the_images_models():
    cluster = yaml.safe_load(MANIFEST.read_text())["spec"]["rayClusterConfig"]
    [cache] = re.findall(r"QUICKTURN_CACHE=(\S+)", MANIFEST.with_name("Dockerfile").read_text())
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = group["template"]["spec"]
        assert pod["enableServiceLinks"] is False
        for mount in pod["containers"][0].get("volumeMounts", ()):
            assert not Path(cache).is_relative_to(mount["mountPath"])

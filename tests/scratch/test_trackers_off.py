"""Trackers are mocks, and the Hub is a server on loopback."""

import pytest
from scratch_jobs import under, web_server, write_files

RUN = "class Run:\n    def __init__(self, mode='async'): print(mode)"
MOCKS = {
    "wandb/__init__.py": "from wandb.sdk.wandb_init import init",
    "wandb/sdk/wandb_init.py": "def init(mode=None): print(mode)",
    "neptune/__init__.py": "from neptune.metadata_containers.run import Run",
    "neptune/metadata_containers/run.py": RUN,
    "mlflow/__init__.py": "from mlflow.tracking._tracking_service.utils import _resolve_tracking_uri as resolve",
    "mlflow/tracking/_tracking_service/utils.py": "get_tracking_uri = _resolve_tracking_uri = str",
}


@under("overlay")
def test_trackers_are_off_even_when_the_script_asks_for_them(place):
    code = """
        import mlflow, neptune, os, wandb
        wandb.init(mode="online"), neptune.Run(mode="sync")
        print(os.environ["WANDB_MODE"], os.environ["CLEARML_OFFLINE_MODE"], os.environ["COMET_AUTO_LOG_DISABLE"])
        print(*map(mlflow.resolve, ["http://127.0.0.1:5000", "databricks", "sqlite:///a.db", "runs"]))
    """
    write_files(place.project, MOCKS)
    *modes, server, remote, database, folder = " ".join(place.simulate(code, WANDB_MODE="online").lines).split()
    assert modes == ["disabled", "debug", "disabled", "1", "1"]
    assert server == remote and server.endswith("/mlruns") and (database, folder) == ("sqlite:///a.db", "runs")


@under()
def test_hub_downloads_are_kept_and_uploads_do_nothing(place):
    pytest.importorskip("huggingface_hub")
    code = """
        import huggingface_hub as hf, os
        print(open(hf.hf_hub_download("me/model", "cached")).read())
        print(open(hf.hf_hub_download("me/model", "local", local_dir="models")).read())
        open(hf.hf_hub_download("me/other", "changed"), "w").write("garbage")
        open(os.path.dirname(hf.hf_hub_download("me/model", "cached")) + "/made-up", "w").write("garbage")
        print(hf.create_repo("me/model").repo_id)
        hf.upload_file(path_or_fileobj=b"garbage", path_in_repo="cached", repo_id="me/model").commit_url
        hf.HfApi().upload_folder(repo_id="me/model", folder_path=".", run_as_future=True).result().oid
        hf.ModelCard("card").push_to_hub("me/model"), hf.delete_repo("me/model")
        class Model(hf.ModelHubMixin):
            def _save_pretrained(self, folder): (folder / "weights").write_text("garbage")
        Model().push_to_hub("model")
    """
    with web_server() as hub:
        variables = {
            "HF_ENDPOINT": hub.url,
            "HF_HOME": place.home / "hf",
            "HF_HUB_DISABLE_TELEMETRY": 1,
            "no_proxy": "*",
        }
        run = place.simulate(code, **variables)
        assert run.lines == ["weights", "weights", "me/model"] and not run.json["refused"], run
        assert {method for method, _ in hub.requests} == {"HEAD", "GET"}
        assert not [path for path in place.home.rglob("*") if path.is_file() and path.read_bytes() == b"garbage"]
        hub.requests.clear()
        assert place.simulate(code, **variables).lines == run.lines
    assert [path for method, path in hub.requests if method == "GET" and "/resolve/" in path] == [
        "/me/other/resolve/main/changed"
    ]


@under("overlay")
def test_input_from_a_tracker_names_the_option_that_lets_it_through(place):
    write_files(
        place.project,
        MOCKS
        | {
            "wandb/sdk/wandb_init.py": "class Run: pass\ndef init(mode=None, project=None): return Run()",
            "wandb/__init__.py": MOCKS["wandb/__init__.py"] + "\nclass Api(dict):\n    artifact = print",
        },
    )
    code = "import wandb; wandb.init(project='demo').use_artifact('data:latest')"
    run = place.simulate(code, WANDB_BASE_URL="http://127.0.0.1:1")
    assert run.json["refused"] == [{"target": "127.0.0.1:1", "where": "train.py:1"}]
    assert "--allow 127.0.0.1:1" in run.json["doubts"][0]["next"]
    assert place.simulate(code, "--allow", "127.0.0.1:1", WANDB_BASE_URL="http://127.0.0.1:1").lines == [
        "data:latest None"
    ]


@under("overlay")
def test_ultralytics_swanlab_and_trackio_send_nothing(place):
    mocks = {
        "ultralytics/__init__.py": "",
        "ultralytics/utils/__init__.py": "SETTINGS = {'sync': True}",
        "ultralytics/utils/callbacks/platform.py": "callbacks = {'on_model_save': print}",
        "swanlab.py": "def init(*, mode=None, callbacks=None): print(mode, callbacks)",
        "trackio.py": "import os\ndef init(project, name=None, space_id=None, server_url=None):\n"
        "    print(project, space_id, server_url, os.environ.get('TRACKIO_SPACE_ID'))",
    }
    code = """
        import swanlab, trackio
        from ultralytics.utils import SETTINGS
        from ultralytics.utils.callbacks.platform import callbacks
        print(SETTINGS["sync"], len(callbacks))
        swanlab.init(mode="online", callbacks=[print])
        trackio.init("mine", None, "me/space", server_url="http://127.0.0.1:1")
    """
    write_files(place.project, mocks)
    assert place.simulate(code, TRACKIO_SPACE_ID="me/space").lines == [
        "False 0",
        "disabled None",
        "mine None None None",
    ]


@under("overlay")
def test_failure_in_a_tracker_is_not_the_jobs_to_mend(place):
    write_files(place.project, {"clearml.py": "def get_dataset(): raise ValueError('offline')"})
    (doubt,) = place.simulate("import clearml; clearml.get_dataset()").json["doubts"][:1]
    assert doubt["text"].startswith("whyoom switches ClearML off") and "local copy" in doubt["next"]

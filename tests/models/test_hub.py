"""A model named as on Hugging Face, fetched from a server of the test's own."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants
from typer.testing import CliRunner

from wsi_pipeline.cli.main import app
from wsi_pipeline.core.errors import ModelError
from wsi_pipeline.models.hub import model_file
from wsi_pipeline.pipeline.settings import RunSettings

MODEL = (Path(__file__).parents[1] / "stored/detector-1.safetensors").read_bytes()
COMMIT = "a" * 40
REPOSITORIES = {
    "lab/pap-v1.2": {"pap.safetensors": MODEL, "README.md": b"words", "code.py": b"words"},
    "lab/two": {"a.safetensors": b"a", "old/b.safetensors": b"b"},
}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Gives the paths that were asked for."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(path := self.path.partition("?")[0])
            owner, name, verb, _, *file = path.removeprefix("/api/models")[1:].split("/")
            files, headers = REPOSITORIES.get(f"{owner}/{name}"), {"X-Repo-Commit": COMMIT}
            if files is None:
                body, headers = b"{}", {"X-Error-Code": "RepoNotFound"}
            elif verb == "resolve":
                body = files["/".join(file)]
            elif verb == "tree":
                entries = [{"type": "file", "path": f, "size": len(b), "oid": digest(b)} for f, b in files.items()]
                body = json.dumps(entries).encode()
            else:
                about = {"id": f"{owner}/{name}", "sha": COMMIT, "siblings": [{"rfilename": f} for f in files]}
                body = json.dumps(about).encode()
            self.send_response(404 if files is None else 200)
            for key, value in (headers | {"ETag": digest(body), "Content-Length": len(body)}).items():
                self.send_header(key, value)
            self.end_headers()
            self.wfile.write(body * (self.command == "GET"))

        do_HEAD = do_GET  # noqa: N815

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        local = {"ENDPOINT": address, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_CACHE": str(tmp_path / "cache")}
        local |= {"HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_TELEMETRY": True, "HF_HUB_DISABLE_IMPLICIT_TOKEN": True}
        local |= {"HF_HUB_ETAG_TIMEOUT": 10}  # whatever the machine sets
        for name, value in local.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.chdir(tmp_path)
        yield asked
        server.shutdown()


def digest(content):
    return hashlib.sha1(content).hexdigest()


@pytest.mark.parametrize("name", ["lab/pap-v1.2", "hf://lab/pap-v1.2", "hf://lab/pap-v1.2@v2/pap.safetensors"])
def test_only_the_model_is_fetched_and_it_then_serves_offline(hub, monkeypatch, name):
    assert RunSettings.load(model=name).resolved().model.read_bytes() == MODEL
    assert {path.rpartition("/")[2] for path in hub if "/resolve/" in path} == {"pap.safetensors"}
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert model_file(Path(name)).read_bytes() == MODEL
    with pytest.raises(ModelError, match="cannot be reached"):
        model_file(Path("lab/two"))


def test_the_command_line_takes_the_name(hub):
    for arguments in (["info", "hf://lab/pap-v1.2"], ["index", ".", "--model", "lab/pap-v1.2"]):
        result = CliRunner().invoke(app, arguments)
        assert "threshold" in result.output or "no slides or images" in str(result.exception)


def test_a_path_never_goes_online(hub, tmp_path):
    (tmp_path / "lab").mkdir()
    for name in ("lab/pap-v1.2", "models/typo.safetensors", "typo", "a/b/c", "../b", "/a/b"):
        assert model_file(Path(name)) == Path(name)
    assert hub == []


def test_refusals_say_what_to_give(hub):
    with pytest.raises(ModelError, match=r"hf://lab/gone: .*nor such a model"):
        model_file(Path("hf://lab/gone"))
    with pytest.raises(ModelError, match=r"one of a\.safetensors, old/b\.safetensors, as in hf://lab/two/a"):
        model_file(Path("lab/two"))
    assert model_file(Path("hf://lab/two/old/b.safetensors")).read_bytes() == b"b"

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import safetensors.torch
from huggingface_hub import constants


class Hub:
    """An empty Hugging Face cache, and a server on this machine in place of the hub."""

    def __init__(self, folder):
        self.folder, self.mains, self.files, self.requests = folder, {}, {}, []
        hub = self

        class Handler(BaseHTTPRequestHandler):
            def do_HEAD(self):
                hub.requests.append(self.command)
                repo, _, rest = self.path[1:].partition("/resolve/")
                revision, _, file = rest.partition("/")
                commit = hub.mains.get(repo) if revision == "main" else revision
                data = hub.files.get((repo, commit, file), b"")
                self.send_response(200 if data else 404)
                if not data:
                    self.send_header("X-Error-Code", "EntryNotFound" if commit else "RepoNotFound")
                if commit:
                    self.send_header("X-Repo-Commit", commit)
                self.send_header("ETag", hashlib.sha256(data).hexdigest())
                self.send_header("Content-Length", str(len(data)))
                self.end_headers()
                return data

            def do_GET(self):
                self.wfile.write(self.do_HEAD())

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=[0.01], daemon=True).start()

    def publish(self, repo, commit, state):
        self.mains[repo] = commit
        self.files[repo, commit, "model.safetensors"] = safetensors.torch.save(state)

    def cache(self, repo, commit, state):
        """As timm leaves it: the weights, and no config.json."""
        root = self.folder / f"models--{repo.replace('/', '--')}"
        (root / "snapshots" / commit).mkdir(parents=True)
        safetensors.torch.save_file(state, root / "snapshots" / commit / "model.safetensors")
        (root / "refs").mkdir(exist_ok=True)
        (root / "refs" / "main").write_text(commit)

    def close(self):
        self.server.shutdown()
        self.server.server_close()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = Hub(tmp_path / "hub")
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", hub.url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(hub.folder))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    yield hub
    hub.close()

"""Against stand-ins on loopback for S3 and for Ray's job server."""

import contextlib
import io
import json
import pickle
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pandas as pd
import pyarrow as pa
import pytest

from rllib_rec.errors import UserError
from rllib_rec.runs.folder import Folder
from rllib_rec.runs.output import save_tables
from rllib_rec.sweep.jobs import submit
from tests.support import recorded_run


def unchunked(stream):
    body = b""
    while size := int(stream.readline(), 16):
        body += stream.read(size + 2)[:-2]
    stream.readline()
    return body


@contextlib.contextmanager
def serving(answer):
    """`answer(method, path, body)` gives a status and a body."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def body(self):
            if self.headers["Transfer-Encoding"] != "chunked":
                return self.rfile.read(int(self.headers["Content-Length"] or 0))
            return unchunked(io.BytesIO(unchunked(self.rfile)))  # S3 has chunks of its own inside HTTP's.

        def respond(self):
            status, body = answer(self.command, self.path, self.body())
            self.send_response(status)
            self.send_header("Content-Length", len(body))
            self.send_header("ETag", '"0"')
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        do_GET = do_HEAD = do_POST = do_PUT = respond

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def s3(monkeypatch, tmp_path):
    store = SimpleNamespace(objects={}, failures=0)

    def answer(method, path, body):
        key, _, query = path.partition("?")
        if store.failures:
            store.failures -= 1
            return 503, b"<Error><Code>SlowDown</Code></Error>"
        if "list-type" in query:
            return 200, b"<ListBucketResult></ListBucketResult>"
        if method == "PUT":
            store.objects[key] = body
            return 200, b""
        return (200, store.objects[key]) if key in store.objects else (404, b"")

    monkeypatch.chdir(tmp_path)
    with serving(answer) as address:
        keys = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "REGION": "us-east-1", "ENDPOINT_URL": address}
        for name, value in keys.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        yield store


def test_a_workers_write_outlasts_a_burst_of_errors(s3):
    """Arrow's own client gives up at the third."""
    folder = pickle.loads(pickle.dumps(Folder.at("s3://bucket/run") / "trials"))
    s3.failures = 3
    folder.write_json("a.json", [1])
    assert (s3.failures, folder.read_json("a.json")) == (0, [1])


def test_tables_go_to_s3_whole_or_not_at_all(s3, tmp_path):
    def broken():
        yield pa.table({"a": [1]})
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        save_tables(broken(), "s3://bucket/lists.csv")
    assert not s3.objects
    save_tables([pa.table({"a": [1, 2]})], "s3://bucket/lists.csv")
    assert pd.read_csv(io.BytesIO(s3.objects["/bucket/lists.csv"]))["a"].tolist() == [1, 2]
    with pytest.raises(UserError, match="already exists"):
        save_tables([], "s3://bucket/lists.csv")
    with pytest.raises(UserError, match="Cannot use gs://"):
        save_tables([], "gs://bucket/lists.csv")
    assert not list(tmp_path.iterdir())


def job_server(submitted):
    def answer(method, path, body):
        if method == "POST":
            submitted.append(json.loads(body)["entrypoint"])
            return 200, b'{"job_id": "1", "submission_id": "1"}'
        job = {"type": "SUBMISSION", "entrypoint": "", "status": "SUCCEEDED"}
        return 200, json.dumps({"ray_version": "2.61.0"} if "version" in path else job).encode()

    return serving(answer)


@pytest.mark.parametrize("variable", ["RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"])
def test_a_job_goes_to_the_address_given(tmp_path, monkeypatch, variable):
    wanted, unwanted = [], []
    with job_server(wanted) as address, job_server(unwanted) as other:
        monkeypatch.setenv(variable, other)
        submit(recorded_run(tmp_path, {}, []), address, ["--iterations", "5"])
    assert (wanted, unwanted) == ([f"rllib-rec resume {tmp_path} --address auto --iterations 5"], [])

"""As much of MLflow's REST API as we use. tests/services holds the real one to the same tests."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

_PAGE = 2


class StandIn:
    def __init__(self):
        self.uri, self.experiments, self.runs = "", [], []
        self.requests = []  # each as its path, its Authorization and its body
        self.answering = threading.Event()  # cleared, every request hangs
        self.answering.set()
        self.answers_left = float("inf")  # after these, a request takes effect and gets an error

    def answer(self, path, body):
        run = self.runs[int(body["run_id"])] if "run_id" in body else None
        match path:
            case "experiments/search":
                return {"experiments": self.experiments}
            case "experiments/create":
                self.experiments.append(body | {"experiment_id": str(len(self.experiments))})
                return self.experiments[-1]
            case "runs/create":
                own = {"run_id": str(len(self.runs)), "lifecycle_stage": "active"}
                info = body | own | {"status": "RUNNING"}
                self.runs.append({"info": info, "tags": body["tags"], "params": [], "metrics": []})
                return {"run": _shown(self.runs[-1])}
            case "runs/search":
                start, found = int(body.get("page_token", 0)), self._search(body)
                more = {"next_page_token": str(start + _PAGE)} if found[start + _PAGE :] else {}
                return {"runs": found[start : start + _PAGE]} | more
            case "metrics/get-history":
                return {"metrics": [m for m in run["metrics"] if m["key"] == body["metric_key"]]}
            case "runs/log-batch":
                assert len(body["metrics"] + body["params"] + body["tags"]) <= 1000
                assert not {p["key"] for p in body["params"]} & {p["key"] for p in run["params"]}
                for kind in ("metrics", "params", "tags"):
                    run[kind] = run[kind] + body[kind]
            case "runs/set-tag":
                run["tags"].append(body)
            case "runs/update":
                run["info"] |= body
            case "runs/delete":
                run["info"]["lifecycle_stage"] = "deleted"
        return {}

    def _search(self, body):
        key, value = re.fullmatch(r"tags\.`(.*)` = '(.*)'", body["filter"]).groups()
        return [
            _shown(run)
            for run in self.runs
            if run["info"]["experiment_id"] in body["experiment_ids"]
            and {"key": key, "value": value} in run["tags"]
            and (body.get("run_view_type") == "ALL" or run["info"]["lifecycle_stage"] == "active")
        ]


def _shown(run):
    in_order = run | {"metrics": sorted(run["metrics"], key=lambda point: point["step"])}
    kinds = ("metrics", "params", "tags")
    latest = {kind: [*{each["key"]: each for each in in_order[kind]}.values()] for kind in kinds}
    return {"info": run["info"], "data": latest}


@contextmanager
def serving():
    mlflow = StandIn()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            path, _, query = self.path.removeprefix("/api/2.0/mlflow/").partition("?")
            text = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            mlflow.requests.append((path, self.headers["Authorization"], text))
            mlflow.answering.wait()
            answer = mlflow.answer(path, json.loads(text) if text else dict(parse_qsl(query)))
            mlflow.answers_left -= 1
            self.send_response(200 if mlflow.answers_left >= 0 else 502)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        mlflow.uri = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield mlflow
        finally:
            mlflow.answering.set()
            server.shutdown()

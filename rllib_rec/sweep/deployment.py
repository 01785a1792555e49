"""The server's app on Ray Serve: `serve run rllib_rec.sweep.deployment:build model=DIR replicas=4`."""

from typing import Any

from ray import serve

from rllib_rec.errors import UserError
from rllib_rec.serving.http.app import create_app, read_token
from rllib_rec.serving.http.service import Service


def build(arguments: dict[str, Any]) -> serve.Application:
    """Each replica loads `model` and watches it, so every node must be able to read it."""
    if "model" not in arguments or arguments.keys() - {"model", "replicas", "trial"}:
        raise UserError(
            f"Give model=DIR, and optionally replicas=N and trial=ID; not {', '.join(arguments) or 'nothing'}."
        )

    # Where Ray Serve listens cannot be seen from here, so a token is always needed.
    token = read_token(required_by="Ray Serve")

    def app() -> Any:
        return create_app(Service(arguments["model"], arguments.get("trial")), token)

    @serve.deployment(num_replicas=int(arguments.get("replicas", 1)), max_ongoing_requests=64)
    @serve.ingress(app)
    class Recommendations:
        pass

    return Recommendations.bind()  # type: ignore[attr-defined]

"""implicit's iALS behind a plain FastAPI route, with the log and the vector size of one of our models."""

import socket
import sys

import numpy as np
import uvicorn
from fastapi import FastAPI
from implicit.als import AlternatingLeastSquares
from pydantic import BaseModel
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

import rllib_rec


class Ask(BaseModel):
    user: str
    feedback: list[tuple[str, bool]] = []
    k: int = 10


def fitted_peer(model):
    likes = model.histories.rows.likes().matrix(len(model.items))
    with threadpool_limits(1):
        peer = AlternatingLeastSquares(model.config.model.dim, iterations=2, num_threads=1, random_state=0)
        peer.fit(likes, show_progress=False)
    return peer, likes


def app_of(model):
    app, (peer, likes), ids = FastAPI(), fitted_peer(model), model.items.to_pylist()
    users, items = ({text: index for index, text in enumerate(each)} for each in (model.users.to_pylist(), ids))

    # On one core this is quicker than a plain `def`, which FastAPI would hand to a thread.
    @app.post("/recommend")
    async def recommend(ask: Ask):
        user = users[ask.user]
        own = likes.indices[likes.indptr[user] : likes.indptr[user + 1]]
        own = np.append(own, [items[item] for item, liked in ask.feedback if liked]).astype(np.int32)
        row = csr_matrix((np.ones(len(own), np.float32), own, [0, len(own)]), (1, len(ids)))
        best, scores = peer.recommend(user, row, ask.k, recalculate_user=True)
        return {"items": [{"item": ids[n], "score": s} for n, s in zip(best.tolist(), scores.tolist(), strict=True)]}

    return app


if __name__ == "__main__":
    app, listener = app_of(rllib_rec.load(sys.argv[1])), socket.create_server(("127.0.0.1", 0))
    print(f"127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
    with threadpool_limits(1):
        uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False, proxy_headers=False)).run([listener])

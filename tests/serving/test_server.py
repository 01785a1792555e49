import json
import shutil
from collections import Counter

import numpy as np
import pytest
from fastapi.testclient import TestClient

import rllib_rec
from rllib_rec.config.data import Data
from rllib_rec.data.sources import load_log
from rllib_rec.errors import UserError
from rllib_rec.runs.folder import Folder
from rllib_rec.serving.http.app import TOKEN_VARIABLE, create_app
from rllib_rec.serving.http.exploring import with_random_picks
from rllib_rec.serving.http.service import Service
from rllib_rec.serving.loading import write_model
from tests.serving.support import recommender, trained


def exported(path, **kind):
    write_model(Folder.at(path), *trained(**kind), {})
    return path


@pytest.fixture
def model(tmp_path):
    return exported(tmp_path / "model", plans=True)


def client_of(model, token="", **options):
    return TestClient(create_app(Service(model, **options), token))


def listed(client, **body):
    return [each["item"] for each in client.post("/recommend", json=body).json()["items"]]


def test_the_answer_is_the_recommenders(model):
    body = {"user": 7, "feedback": [[5, 1], ["x", False]], "k": 3, "exclude": [9], "only": [*range(100)]}
    expected, client = recommender(plans=True).recommend(**body), client_of(model)
    answer = client.post("/recommend", json=body).json()
    assert answer == {"items": expected.to_dict("records"), "new_user": False, "unknown_items": ["x", "0"]}
    assert client.post("/recommend").json()["new_user"]
    assert client.get("/health").status_code == client.get("/docs").status_code == 200
    assert "feedback" in json.dumps(client.get("/openapi.json").json()["paths"]["/recommend"])


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ('{"k": 0}', 422, "k: "),
        ('{"k": 201}', 422, "200"),
        ('{"where": "true"}', 422, "where"),
        ('{"feedback": [[1, 1], [2, 5]]}', 422, "feedback[1][1]"),
        ('{"user": {"a": 1}}', 422, "user"),
        ('{"user": NaN}', 422, "user"),
        ('{"user": "a\\nb"}', 422, "user"),
        pytest.param(json.dumps({"feedback": [[1, 1]] * 1001}), 422, "1000", id="long feedback"),
        ('{"k": ', 422, "JSON"),
        (b"\xff", 422, "JSON"),
        pytest.param("[" * 5000, 422, "JSON", id="deep"),
        pytest.param(" " * 2**20 + "{}", 413, "1,048,576", id="large"),
    ],
)
def test_a_bad_request_is_told_the_cause(model, body, status, cause):
    answer = client_of(model).post("/recommend", content=body)
    assert (answer.status_code, cause in answer.json()["detail"]) == (status, True)


def test_a_token_guards_all_but_health(model):
    client = client_of(model, "s" * 16)
    for path in ("/recommend", "/click"):
        for headers in ({}, {"Authorization": "Bearer " + "s" * 15}):
            assert client.post(path, headers=headers).status_code == 401
    assert client.post("/recommend", headers={"Authorization": "Bearer " + "s" * 16}).status_code == 200
    assert client.get("/health").status_code == 200


@pytest.mark.parametrize("token", ["", "short"])
def test_listening_beyond_loopback_needs_a_token(model, monkeypatch, token):
    monkeypatch.setenv(TOKEN_VARIABLE, token)
    monkeypatch.setattr("socket.create_server", lambda *address, **options: pytest.fail("It would have listened."))
    for host in ("0.0.0.0", "", "::"):
        with pytest.raises(UserError, match=TOKEN_VARIABLE):
            rllib_rec.serve(model, host)


def test_a_new_model_is_taken_up_only_if_it_is_whole(model, tmp_path):
    service, newer = Service(model), exported(tmp_path / "newer")
    client = TestClient(create_app(service))

    def after_a_look():
        service.refresh(), service.refresh()
        return listed(client, user=1), client.get("/health").json()["stale"]

    old, new = (recommender(**kind).recommend(1)["item"].tolist() for kind in ({"plans": True}, {}))
    assert old != new
    assert after_a_look() == (old, False)
    shutil.copy(exported(tmp_path / "other", repeats=True, plans=True) / "model.safetensors", model)
    assert after_a_look() == (old, True)
    shutil.rmtree(model)
    assert after_a_look() == (old, True)
    shutil.copytree(newer, model)
    (model / "model.safetensors").write_bytes((newer / "model.safetensors").read_bytes()[:-4000] + b"\1" * 4000)
    assert after_a_look() == (old, True)
    shutil.rmtree(model)
    model.symlink_to(newer)
    assert after_a_look() == (new, False)


def test_propensities_are_the_shares_of_rows_that_show_each_item():
    random, allowed, rows, told = np.random.default_rng(0), np.arange(10) < 8, Counter(), {}
    for _ in range(8000):
        items, propensities = with_random_picks(np.array([4, 0, 2]), allowed, 0.4, random)
        assert len(set(items)) == 3
        rows.update(items.tolist())
        told |= dict(zip(items.tolist(), propensities, strict=True))
    assert (sorted(told), sum(told.values())) == ([*range(8)], pytest.approx(1))
    assert told == pytest.approx({item: count / 24_000 for item, count in rows.items()}, abs=0.005)
    assert with_random_picks(np.array([4]), allowed, 0.4, random)[1][0] in (pytest.approx(0.05), pytest.approx(0.65))


def test_noise_varies_the_lists_and_has_no_propensity(model, tmp_path):
    client = client_of(model, explore="noise", impressions=tmp_path / "shown.jsonl")
    assert len({tuple(listed(client, user=user % 2)) for user in range(10)}) > 2
    assert load_log(Data(source=str(tmp_path / "shown.jsonl"), like_above="all")).propensity is None
    with pytest.raises(UserError, match="another kind of --explore"):
        Service(model, explore=0.1, impressions=tmp_path / "shown.jsonl")
    with pytest.raises(UserError, match="no trained noise"):
        Service(exported(tmp_path / "plain"), explore="noise")


def test_clicks_mark_the_impression_that_they_answer(tmp_path):
    file, odd = tmp_path / "shown.jsonl", '=é",1'
    model = exported(tmp_path / "model", repeats=True, session_repeats=True)
    with client_of(model, explore=0.1, impressions=file) as client:
        listed(client, user=odd, only=[1])
        for _ in range(3):
            listed(client, user=odd, only=[1], feedback=[[1, True]])
        session = client.post("/recommend", json={"only": [2]}).json()["session"]
        clicks = [{"session": session, "item": 2}, {"user": odd, "item": 2}]
        assert [client.post("/click", json=each).status_code for each in clicks] == [204, 404]
    rows = [json.loads(line) for line in file.read_text().splitlines()]
    assert list(rows[0]) == ["user", "item", "click", "time", "session", "position", "propensity"]
    assert [row["click"] for row in rows] == [1, 0, 0, 0, 1]
    log = load_log(Data(source=str(file)))
    assert (log.rating.sum(), len(set(log.session)), set(log.position), set(log.propensity)) == (2, 2, {1}, {1})
    assert odd in log.users["user"].to_pylist()


def test_another_file_is_not_written_to(model, tmp_path):
    (tmp_path / "mine.jsonl").write_text("mine")
    for name, message in [("mine.jsonl", "left as it is"), ("new.csv", r"\.jsonl")]:
        with pytest.raises(UserError, match=message):
            Service(model, impressions=tmp_path / name)

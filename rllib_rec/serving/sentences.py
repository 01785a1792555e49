"""An explanation's table in words. Each reason that is given is a part of the gap in score, with the right sign."""

import pandas as pd

from rllib_rec.serving.critic_reasons import minimal_set

COUNTED = {"like": "likes", "miss": "misses"}
TITLES = 2
# A part is worth a mention only if it is this share of the largest.
NOTABLE = 0.25


def sentence(table: pd.DataFrame, first: str, second: str) -> str:
    gap = table["score_gap"].iloc[0]
    if gap == 0:
        return f"{first} and {second} have the same score, so their order is drawn by lot."
    if gap < 0:
        turned = table.assign(**{name: -table[name] for name in ("score", "score_gap", "difference", "contribution")})
        return f"{first} is not preferred. {sentence(turned, second, first)}"
    parts = table[table["part"] != "critic"].groupby("part")["score"].sum().sort_values(ascending=False)
    notable = parts.abs() >= NOTABLE * parts.iloc[0]
    reasons = parts.index[minimal_set(parts.to_numpy()) | (notable & (parts > 0))]
    because = ", and ".join(_reason(table, part) for part in reasons)
    against = {"history": "the user's history favours", "popularity": "popularity favours", "plan": "the plan favours"}
    but = f" Against that, {against[parts.index[-1]]} {second}." if notable.iloc[-1] and parts.iloc[-1] < 0 else ""
    return f"{first} over {second}, because {because}.{but}"


def _reason(table: pd.DataFrame, part: str) -> str:
    if part == "popularity":
        return "the model rates it as more popular now"
    if part == "history":
        named = table[table["earlier_item"].notna() & (table["score"] > 0)].nlargest(TITLES, "score")
        kinds = named.groupby("liked", sort=False)["feature"].agg(" and ".join)
        met = " and ".join(f"{'liked' if liked else 'did not like'} {titles}" for liked, titles in kinds.items())
        return f"the user {met}" if met else "it suits the user's history as a whole"
    critic = table[table["part"] == "critic"].sort_values("contribution", ascending=False)
    if critic["contribution"].sum() <= 0:
        return "the plan for the rest of the visit favours it"
    minimal = critic[minimal_set(critic["contribution"].to_numpy())]
    expected = " and ".join(_amount(row.feature, row.difference) for row in minimal.itertuples())
    return f"the plan favours it, expecting {expected} over the coming steps"


def _amount(feature: str, difference: float) -> str:
    less = "fewer" if feature in COUNTED else "less"
    name = COUNTED.get(feature, feature.removeprefix("genre:"))
    return f"{abs(difference):.2g} {'more' if difference > 0 else less} {name}"

"""What a sweep's tables amount to, in words: which settings to use, and which keys mattered."""

from collections.abc import Sequence

import pandas as pd

from rllib_rec.reports.labels import count_decimals, listed
from rllib_rec.runs.output import cell_text
from rllib_rec.runs.scores import has_distinct_scores


def described(trial: pd.Series, columns: Sequence[str]) -> str:
    return " ".join(f"{column}={cell_text(trial[column], column) or 'null'}" for column in columns)


def standings(trials: pd.DataFrame) -> pd.Series:
    """A word for each trial. The winner's other seeds are its setting, not a rival that ties with it."""
    setting = [column for column in ("run", "setting") if column in trials]
    own = trials.groupby(setting)["winner"].transform("any")
    words = pd.Series("", trials.index).mask(trials["tied"].fillna(False) & ~own, "tied")
    for _, run_trials in trials.groupby("run") if "run" in trials else [(None, trials)]:
        word = "winner" if has_distinct_scores(_get_setting_means(run_trials)) else "no winner"
        words[run_trials.index[run_trials["winner"]]] = word
    return words


def _get_setting_means(trials: pd.DataFrame) -> pd.Series:
    scored = trials[trials["status"] != "failed"]
    return scored.groupby("setting")[trials.attrs["objective"]].mean().dropna()


def choice(trials: pd.DataFrame) -> list[str]:
    """From the trial table of one run. Nothing if it had no choice to make."""
    settings = trials.drop_duplicates("setting").set_index("setting")["tied"]
    if not has_distinct_scores(means := _get_setting_means(trials)):
        score = f"a validation {trials.attrs['objective']} of {means.iloc[0]:.4g}"
        if means.any():
            return [f"No winner: every setting has {score}, so the searched values made no difference to it."]
        return [f"No winner: every trial has {score}. Check the log and its split with `rllib-rec inspect`."]
    if len(settings) < 2 or not trials["winner"].any():
        return []
    winner = trials[trials["winner"]].iloc[0]
    best, rivals = described(winner, trials.attrs["searched"]), settings.drop(winner["setting"])
    tied, unknown = rivals.sum(), rivals.isna().sum()
    if unknown == len(rivals):
        return [
            f"{best} scored highest, but the sweep cannot tell whether that is luck. "
            "That takes two settings trained to the end with sweep.seeds of 2 or more, without PBT."
        ]
    if tied + unknown == len(rivals):
        sentences = [f"No setting is clearly best: {tied + 1} tie within seed noise. {best} has the highest mean."]
    elif tied:
        others = "1 other setting ties" if tied == 1 else f"{tied} other settings tie"
        sentences = [f"Use {best}, or any setting marked as tied: {others} with it within seed noise."]
    else:
        sentences = [f"Use {best}: it beats every other finished setting by more than seed noise."]
    return sentences + [f"{unknown} did not finish on every seed and could not be compared."] * bool(unknown)


def findings(effects: pd.DataFrame, name: str) -> list[str]:
    """From the table of `trials --effects`. `name` is the objective's."""
    sentences = [
        f"{row.key} matters: {f'{row.best} is best, and ' if pd.notna(row.best) else ''}it moves {name} by "
        f"{row.effect:.{digits}f} ({row.low:.{digits}f} to {row.high:.{digits}f}{f'; {row.note}' if row.note else ''})."
        for row in effects[effects["matters"].fillna(False)].itertuples()
        for digits in [count_decimals(row.low, minimum=4)]
    ]
    if len(idle := effects[~effects["matters"].fillna(True)]):
        sentences.append(
            f"{listed(idle['key'].tolist())} did not matter: at most {idle['high'].max():.4f} of {name}, "
            "on average over the values tried."
        )
    for note, unknown in effects[effects["matters"].isna()].groupby("note"):
        sentences.append(f"The sweep cannot tell about {listed(unknown['key'].tolist())}: {note}.")
    return sentences

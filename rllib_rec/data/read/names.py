"""What columns are usually called."""

import re
import unicodedata
from dataclasses import dataclass

from rllib_rec.config.data import Columns

_USERS = "user customer visitor member reviewer client account person profile shopper listener"
_ITEMS = "item movie product book song track article video game anime business content film artist recipe"
_ENDINGS = ("number", "no", "code", "key", "ref", "name", "title", "description")

_ANONYMOUS_IDS = "+anonymousid +domainuserid +userpseudoid +distinctid +fullvisitorid +cookieid"

# Earlier groups win, so `user_id` is preferred to `username`. Legacy reading does not know the names marked with +.
USUAL_NAMES = {
    "user": [
        "userid uid useridx userindex",
        "user",
        " ".join(f"{name}id" for name in _USERS.split()),
        f"{_USERS} username",
        " ".join(name + ending for name in [*_USERS.split(), "household"] for ending in ("id", *_ENDINGS[:6])),
        _ANONYMOUS_IDS,
        "sessionid session",
    ],
    "item": [
        "itemid iid itemidx itemindex",
        "item",
        " ".join(f"{name}id" for name in _ITEMS.split()) + " asin isbn stockcode +aid",
        "sku +tisku",
        f"{_ITEMS} parentasin",
        "title itemname productname movietitle",
        " ".join(name + ending for name in _ITEMS.split() for ending in _ENDINGS[:5]),
        " ".join(name + ending for name in _ITEMS.split() for ending in _ENDINGS[5:]),
    ],
    "rating": [
        "rating ratings",
        "stars starrating userrating bookrating overall score rate reviewscore",
        "like liked click clicked clicks isclick label feedback reward preference vote",
        "plays playcount listencount count weight value +eventvalue",
    ],
    "time": [
        "timestamp ts unixtime unixreviewtime epoch datetime eventtime eventtimestamp timestampms +timems",
        "time date when createdat created ratedat reviewtime reviewdate ratingdate eventdate",
        "+derivedtstamp",
        "+collectortstamp +invoicedate +orderdate +purchasedate +transactiondate",
        "day",
    ],
    "event": [
        "eventtype eventname actiontype actionname interactiontype activitytype +seaction",
        "behaviortype behaviourtype behaviorname behaviourname",
        "event action interaction activity behavior behaviour",
    ],
    "value": [
        "value revenue sales salesvalue amount ordervalue purchasevalue spend total totalprice price unitprice "
        "watchtime playtime dwelltime duration"
    ],
    "session": [
        "sessionid session usersession visitid +domainsessionid +gasessionid",
        "basketid basket cartid orderid invoiceno invoiceid invoice",
    ],
    "anonymous_user": [_ANONYMOUS_IDS],
    "quantity": [
        "+quantity +qty +units +tiquantity +quantityordered +orderquantity +itemquantity +productquantity",
        "+revenue +sales +salesvalue +amount +total +totalprice +spend",
    ],
    "returned": [
        " ".join(f"+{name} +is{name}" for name in ("return", "returned", "refunded", "cancelled", "canceled"))
    ],
    "time_of_day": ["+time +timeofday"],
    "position": ["position slot displayposition listposition"],
    "rank": ["rank", "position"],
    "propensity": ["propensity propensityscore pscore actionprob"],
    "title": ["title movietitle itemtitle booktitle producttitle", "name itemname productname moviename"],
    "genres": ["genres genre", "categories category class", "tags"],
}

EVENTS = re.compile(
    r"(page|product|item|detail)?(view|click|impression|purchase|buy|order|transaction|checkout|like|dislike|"
    r"play|skip|watch|share|save|favou?rite)e?d?(item)?|(add(ed)?to|removefrom)?(cart|basket|wishlist)|pv|fav|bought"
)
EVENTS_AND_STATUSES = re.compile(
    rf"({EVENTS.pattern})s?|sale|(not)?(cancell?|return|refund|complet|shipp?|deliver)e?d?"
)
CONTEXT_NAME = re.compile(
    r"(?i:feature|affinity)|(^|[\W_]|(?<=[a-z])(?=[A-Z]))"
    r"(?i:year|quarter|month|week(day|end)?|day(of\w+)?|dow|hour|minute)(?![a-z])"
)
TOTAL_LABEL = r"(?i)^((grand|sub)[ -]?)?(totals?|totale|totaal|sum|summe|gesamt|average|mean|итого|合计|合計):?$"
ID_NAME = re.compile(r"(?i:(^|[\W_])(id|code|index|key|number|no|sku|isbn|ean|upc|zip))$|[a-z](Id|ID)$|^Unnamed")
# These are facts about a user or an item, and not when the row happened.
OTHER_DATES = re.compile("birth|dob|release|publi|signup|regist|joined|expir")
OTHER_NUMBERS = ("quantity", "qty", "units")


@dataclass(frozen=True)
class Roles:
    """The columns that one kind of file has."""

    required: tuple[str, ...]
    optional: tuple[str, ...]
    chosen: dict[str, str]
    """The user's own names or positions."""
    legacy: bool = False
    """Whether to select columns as stored runs of formats 1 and 2 did, to reproduce their fingerprints."""

    @property
    def allows_nesting(self) -> bool:
        """In an items file, a nested value is one feature."""
        return "user" in self.required and not self.legacy

    def is_header(self, cells: list[str]) -> bool:
        return all(self.matches(role, cells) for role in self.required)

    def matches(self, role: str, header: list[str]) -> list[int]:
        """The columns that have the best name for a role. A nested field also matches by the end of its path."""
        groups = [(group if self.legacy else group.replace("+", "")).split() for group in USUAL_NAMES[role]]
        if "title" in self.optional and role == "item":
            groups[-3:] = [["id"], groups[-2]]
        if role in self.chosen and not self.chosen[role].isdecimal():
            if self.chosen[role] in header:
                return [column for column, name in enumerate(header) if name == self.chosen[role]]
            groups = [[plain(self.chosen[role])]]
        rank, columns = _match_best_group(groups, [{plain(name)} for name in header])
        if not self.allows_nesting:
            return columns
        paths = [name.split(".") for name in header]
        suffixes = [{plain(path[-1]), plain("".join(path[-2:]))} for path in paths]
        # Where a nested field has a better name than a top-level one, either may be meant.
        return sorted(columns + _match_best_group(groups[:rank], suffixes)[1])


def _match_best_group(groups: list[list[str]], column_names: list[set[str]]) -> tuple[int, list[int]]:
    """Return the index of the first group that names a column, and the indices of the columns that it names."""
    for rank, group in enumerate(groups):
        if columns := [index for index, names in enumerate(column_names) if names.intersection(group)]:
            return rank, columns
    return len(groups), []


def log_roles(columns: Columns, legacy: bool = False) -> Roles:
    return Roles(("user", "item"), ("rating", "time"), columns.model_dump(exclude_none=True), legacy)


def plain(name: str) -> str:
    """`User ID`, `user_id` and RecBole's `user_id:token` are one name."""
    name = unicodedata.normalize("NFKC", name).casefold().strip()
    return re.sub(r":(token|float)(_seq)?$|\(.*\)$|[\W_]", "", name)


def is_usual(role: str, name: str) -> bool:
    return bool(Roles((), (), {}).matches(role, [name]))

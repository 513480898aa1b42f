"""Guesses from an operation's words whether it only reads. A wrong write costs an approval; a wrong read, an effect."""

import re

from reachbox.openapi.source import Operation
from reachbox.openapi.wording import plain, snake

_LOOKS = re.compile(r"get|list|find|search|query|read|fetch|retrieve|show|describe|count|check|is|has")
_SENDS = re.compile(r"send|resend|notify|publish|invite|broadcast|pay")
_ACTS = re.compile(
    rf"{_SENDS.pattern}|(log|sign)(in|out|on|off|up)|(un)?(subscribe|lock|follow|register|install)|(de)?activate|add"
    r"|create|update|edit|set|delete|remove|destroy|purge|clear|flush|reset|cancel|approve|reject|confirm|revoke"
    r"|enable|disable|start|stop|restart|reboot|shutdown|kill|trigger|execute|submit|upload|rename|move|toggle"
)
# Many of these are nouns too, so they count only where no word says that it reads.
_MAY_ACT = re.compile(
    r"(un)?(share|archive|assign|block|ban|pin|star|mute|link|like|mark|pause|publish|suspend|set)|(dis)?connect|accept"
    r"|apply|attach|book|buy|capture|change|charge|clone|close|complete|copy|decline|deploy|detach|dismiss|drop|erase"
    r"|exchange|grant|import|insert|invalidate|invoke|join|kick|launch|leave|merge|migrate|modify|open|post|push|put"
    r"|rebuild|redeem|refresh|refund|regenerate|renew|replace|restore|resume|retry|rotate|run|save|sell|sync|terminate"
    r"|transfer|upgrade|void|vote|wipe|withdraw|write"
)
_VIEWS = re.compile(
    rf"{_LOOKS.pattern}|info|history|lookup|view|download|preview|test|ping|identity|me|all|return|\w+[^s]s"
)
_FORMATS = re.compile(r"\.(json|xml|ya?ml|csv|tsv|txt|html?|php|aspx?|jsp|do|cgi|rss|atom|ics|js|pdf|geojson|svg)$")


def effect(operation: Operation, name: str) -> str:
    words = re.sub(r"(?<![a-z])(log|sign)_(?=(in|out|on|off|up)(_|$))", r"\1", name).split("_")
    if operation.method not in ("GET", "HEAD", "OPTIONS"):
        return "external" if _SENDS.fullmatch(words[0]) else "write"
    return "write" if _acts(operation, words) else "read"


def _acts(operation: Operation, words: list[str]) -> bool:
    """A safe method is believed unless the name, the path's end or the summary says that it acts."""
    path = re.sub(r"\{[^{}]*\}", "", operation.path.partition("?")[0].partition("#")[0])
    last = _FORMATS.sub("", path.rstrip("/.").rpartition("/")[2])
    method = snake(re.split("[.:]", last)[-1]).split("_")
    verb = next((word for word in words if _LOOKS.fullmatch(word) or _ACTS.fullmatch(word)), "")
    said = re.match(r"([a-z]+?)(s\b(?! of)| (?:an?|the|all|this|your)\b)", _summary(operation))
    if _ACTS.fullmatch(verb) or _ACTS.fullmatch("".join(method)):
        return True
    named = bool(operation.node.get("operationId"))  # else its first word is only the method's
    if any(map(_LOOKS.fullmatch, words if named else words[1:])):
        return False
    if said and _is_action(said[1]):
        return True
    if re.fullmatch(r"[a-z]\w*(\.[a-z]\w*)+", last, re.IGNORECASE):
        # Such an API has a path for each method, and often takes GET for all of them.
        return _is_action(method[0]) or not any(map(_VIEWS.fullmatch, method))
    if _VIEWS.fullmatch(words[-1]) or (said and _VIEWS.fullmatch(said[1])):
        return named and len(words) > 1 and _is_action(words[0]) and not said
    return any(map(_is_action, (words[0], words[-1], "".join(method))))


def _is_action(word: str) -> bool:
    return bool(_ACTS.fullmatch(word) or _MAY_ACT.fullmatch(word))


def _summary(operation: Operation) -> str:
    return plain(operation.node.get("summary") or operation.node.get("description")).lower()

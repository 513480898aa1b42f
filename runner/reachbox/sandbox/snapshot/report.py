"""What a container says of a state that it has saved or loaded."""

import re

import msgspec

_MAX_SKIPPED, _MAX_MODULES, _LONGEST = 500, 300, 300
_MODULE = re.compile(r"[\w.]{1,100}", re.ASCII)


class StateReport(msgspec.Struct):
    failure: str | None = None
    skipped: dict[str, str] = {}
    modules: list[str] = []
    size: int = 0
    notes: str = ""  # on a failure, such as the variable that it had come to

    @classmethod
    def parse(cls, payload: bytes) -> "StateReport":
        """Any process in the container can send one, so a bad one is the script's doing."""
        try:
            said = msgspec.json.decode(payload, type=cls)
        except (ValueError, RecursionError):
            return cls("its report was malformed")
        failure = None if said.failure is None else _line(said.failure)
        modules = [*filter(_MODULE.fullmatch, said.modules)][:_MAX_MODULES]
        return cls(failure, shortened(said.skipped), modules, said.size, _line(said.notes))


def shortened(skipped: dict[str, str]) -> dict[str, str]:
    kept = {_line(name): _line(why) for name, why in [*skipped.items()][:_MAX_SKIPPED]}
    return kept | ({"*": f"{more:,} more are left out"} if (more := len(skipped) - _MAX_SKIPPED) > 0 else {})


def _line(text: str) -> str:
    return "".join(filter(str.isprintable, " ".join(text[:_LONGEST].split())))

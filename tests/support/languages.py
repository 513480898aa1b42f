import pytest


def require_language(runner, lang):
    """Skip, with the reason, unless the runner's sandbox has the language."""
    if (key := (runner, lang)) not in _results:
        _results[key] = runner.run("", lang=lang)
    if _results[key].exit_code == 127:
        pytest.skip(_results[key].stderr)
    return lang


_results = {}

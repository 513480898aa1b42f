"""Downloads the default models, unless they are cached, and prints their folders."""

from reachbox.calls.search.encoder import fetch
from reachbox.calls.search.meanings import ENGLISH, MULTILINGUAL

if __name__ == "__main__":
    for model in (ENGLISH, MULTILINGUAL):
        print(fetch(model))

"""Downloads the default models, unless they are cached, and prints their folders."""

from reachbox.calls.search.embeddings import ENGLISH, MULTILINGUAL
from reachbox.calls.search.encoder import fetch

if __name__ == "__main__":
    for model in (ENGLISH, MULTILINGUAL):
        print(fetch(model))

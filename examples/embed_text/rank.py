"""Rank texts by their likeness to a query, with the served model of this folder's README."""

import argparse
import json
import math
from urllib.request import urlopen


def embed(texts: list[str], port: int) -> list[list[float]]:
    request = json.dumps({"instances": texts}).encode()
    with urlopen(f"http://127.0.0.1:{port}/v1/models/embed:predict", request) as answer:
        vectors: list[list[float]] = json.load(answer)["predictions"]
    return vectors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query")
    parser.add_argument("texts", nargs="+")
    parser.add_argument("--port", type=int, default=8501)
    args = parser.parse_args()
    query, *vectors = embed([args.query, *args.texts], args.port)
    # The vectors have length one, so their distance gives their cosine.
    cosines = [1 - math.dist(query, vector) ** 2 / 2 for vector in vectors]
    for cosine, text in sorted(zip(cosines, args.texts, strict=True), reverse=True):
        print(f"{cosine:5.2f}  {text}")


if __name__ == "__main__":
    main()

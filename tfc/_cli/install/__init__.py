"""``tfc install``: fetch libtensorflow, with neither NumPy nor compiled code."""

import argparse
import sys

from tfc._cli.install.installer import install, library_before_cache, request_matching
from tfc._cli.install.sources import Request
from tfc._formats import interrupts
from tfc._formats.cache import LIBRARIES, TEXT_OPS


def main(args: argparse.Namespace) -> None:
    interrupts.prepare_progress_bars()
    request = Request(args.version, args.source, args.gpu, args.sha256, args.strip)
    other = None if args.dest else library_before_cache()
    if other and args.text and request == Request():
        request = request_matching(other)
    folder = install(request, args.dest, text=args.text)
    if other and not other.is_relative_to(folder):
        print(
            f"TFC_LIBRARY or an installed tensorflow package puts {other} before the cache. "
            f"To use the cache's library, set TFC_LIBRARY={folder}",
            file=sys.stderr,
        )
    print(folder / LIBRARIES / TEXT_OPS if args.text else folder)

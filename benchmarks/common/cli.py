"""The command-line arguments that benchmarks share."""

import argparse
from pathlib import Path


def create_parser(description: str | None, *, updates_docs: bool = True) -> argparse.ArgumentParser:
    """Return an argument parser, with a `--write` option if `updates_docs` is true."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    if updates_docs:
        parser.add_argument("--write", action="store_true", help="write the results to docs/")
    return parser


def add_dataset_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the `data_directory` argument and the `--datasets` option."""
    parser.add_argument("data_directory", type=Path, help="contains index.json and NAME.csv.gz")
    parser.add_argument("--datasets", nargs="+", metavar="NAME", help="default: all in index.json")


def add_split_count_argument(parser: argparse.ArgumentParser) -> None:
    """Add the `--max-splits` option."""
    parser.add_argument(
        "--max-splits", type=int, metavar="COUNT", help="maximum train/test splits per dataset"
    )


def add_peer_scores_argument(parser: argparse.ArgumentParser) -> None:
    """Add the `--peer-scores` option."""
    parser.add_argument(
        "--peer-scores",
        type=Path,
        metavar="FILE",
        help="output of benchmarks.accuracy.score_peers (default: peers.json in data_directory)",
    )


def add_cache_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the `--cache` and `--peers-only` options."""
    parser.add_argument("--cache", type=Path, metavar="FILE", help="cache of the peers' results")
    parser.add_argument("--peers-only", action="store_true", help="fill the cache and exit")


def check_cache_arguments(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> None:
    """Exit with a usage error if `--peers-only` was given without `--cache`."""
    if arguments.peers_only and not arguments.cache:
        parser.error("--peers-only requires --cache FILE")

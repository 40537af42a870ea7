"""Time a model on seeded inputs: latency on each engine, and the native engine's time by op."""

from __future__ import annotations

from pathlib import Path

from tensorkiln.api.benchmarking import bench
from tensorkiln.api.engines import ENGINES
from tensorkiln.cli.arguments import Parser, check_threads, graph_options, show
from tensorkiln.frontends import LITERTLM, frontend_for


def run(argv: list[str]) -> None:
    parser = Parser("bench", __doc__)
    add = parser.add_argument
    add("model", metavar="MODEL")
    add(
        "--engine",
        choices=ENGINES,
        action="append",
        default=[],
        help="repeatable (default: native and litert)",
    )
    add("--threads", metavar="N", type=int, default=1)
    add("--signature", metavar="KEY")
    parser.add_graph_options()
    parser.add_report_options(page=False)
    given = parser.parse_args(argv)
    check_threads(given.threads, given.engine)
    options = graph_options(given)
    path = Path(given.model)
    if not given.signature and path.is_file() and frontend_for(path) is LITERTLM:
        from tensorkiln.api.decoder_benchmarking import bench_decoder

        if given.input or given.output_tensor:
            parser.error("a language model takes --input and --output-tensor only with --signature")
        show(bench_decoder(path, given.engine, given.threads), given)
    else:
        show(bench(given.model, given.engine, given.threads, given.signature, **options), given)

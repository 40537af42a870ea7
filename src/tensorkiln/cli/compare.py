"""Measure the errors of model B against model A, at the outputs and layer by layer."""

from __future__ import annotations

from tensorkiln.api.comparison import compare
from tensorkiln.api.files import model_files, paths_in
from tensorkiln.cli.arguments import Parser, graph_options, show
from tensorkiln.formats.overwrite import check_outputs


def run(argv: list[str]) -> None:
    parser = Parser("compare", __doc__)
    parser.add_argument("a", metavar="A", help="the model that is taken as right")
    parser.add_argument("b", metavar="B")
    parser.add_argument("--data", metavar="DATA", help="samples (default: seeded ones)")
    parser.add_argument("--signature", metavar="KEY")
    parser.add_graph_options()
    parser.add_report_options()
    given = parser.parse_args(argv)
    check_outputs([*model_files(given.a, given.b), *paths_in(given.data)], [given.report])
    options = graph_options(given)
    show(compare(given.a, given.b, data=given.data, signature=given.signature, **options), given)

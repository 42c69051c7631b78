"""Graphs that a user brings: edge lists, GraphML, GML and NetworkX objects. Agents are the nodes in natural order."""

import itertools
import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .errors import InputError
from .names import NUMBER, folded, natural_order, numbered
from .tables import TextTable
from .text_files import OPENERS, SPREADSHEET_ERRORS, filled_lines, format_suffix, read_text

_ENDS = [
    ("source", "target"), ("from", "to"), ("src", "dst"), ("src", "dest"), ("source", "destination"),
    ("sender", "receiver"), ("u", "v"), ("node1", "node2"), ("node_1", "node_2"),
]  # fmt: skip
_UNREAD = {".gexf", ".mtx", ".net", ".dot", ".gv", ".json", ".npy", ".npz", ".adjlist", ".xlsx", ".parquet"}
MARKUP = {".graphml", ".xml", ".gml"}
_ALL_NUMBERS = re.compile(r'[\d\s,;|."eE+-]+')
_WIDEST = 4  # two ends, a weight and a time


class NamedGraph(NamedTuple):
    names: list[str]
    pairs: np.ndarray
    directed: bool


def from_networkx(graph: Any, names: list[str] | None = None) -> NamedGraph:
    nodes, names = list(graph), names or list(map(str, graph))
    if not nodes:
        raise InputError("the graph has no nodes; add some")
    if len(set(names)) < len(names):
        raise InputError("two of the graph's nodes are written alike, as 1 and '1' are; rename one")
    order = natural_order(names)
    number_of = {nodes[position]: number for number, position in enumerate(order)}
    pairs = np.fromiter((number_of[node] for edge in graph.edges() for node in edge), np.int64).reshape(-1, 2)
    return NamedGraph([names[position] for position in order], pairs, graph.is_directed())


def read_graph(path: Path, header: bool | None) -> NamedGraph:
    suffix = format_suffix(path)
    if suffix in _UNREAD:
        raise InputError(f"{path} is in a format that is not read; save it as an edge list, GraphML or GML")
    if suffix not in MARKUP:
        return _read_edge_list(path, header)
    import networkx

    try:
        if suffix == ".gml":
            return _read_gml(read_text(path).decode())
        # The warnings are about attributes, which are not used.
        with warnings.catch_warnings(action="ignore"), OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
            return from_networkx(networkx.read_graphml(file))
    except InputError:
        raise
    except Exception as error:  # NetworkX lets through whatever a malformed file causes
        form = "GML" if suffix == ".gml" else "GraphML"
        raise InputError(f"{path} is not valid {form} ({error!s:.200}); mend it, or export it again") from None


def _read_gml(text: str) -> NamedGraph:
    """Real files repeat edges without saying so, and repeat labels. Labels name the nodes only if all differ."""
    import networkx

    graph = networkx.parse_gml(re.sub(r"\bgraph\s*\[", "graph [ multigraph 1 ", text, count=1), label="id")
    labels = [str(label) for _, label in graph.nodes(data="label") if label is not None]
    return from_networkx(graph, labels if len(set(labels)) == len(graph) else None)


def _read_edge_list(path: Path, header: bool | None) -> NamedGraph:
    import polars

    # Comments, and the attributes that networkx.write_edgelist adds, are blanked so that lines keep their numbers.
    content = polars.Series([read_text(path).decode()])
    content = content.str.replace_all(f"(?im)^(?:{'|'.join(map(re.escape, SPREADSHEET_ERRORS))})", "?")
    text = content.str.replace_all(r"(?m)^[ \t]*[#%].*| # .*|[ \t,;]\{.*\}[ \t]*$", "").item().encode()
    top, stated = [line for _, line in itertools.islice(filled_lines(text), 20)], None
    if len(top) > 1 and re.fullmatch(r"\s*[0-9]{1,15}\s*", top[0]):
        stated, text = int(top[0]), text.replace(top.pop(0).encode(), b"", 1)
    words = [set(re.findall(r"\w+", folded(line))) for line in top]
    # A header's words stand on one line. If they stand on several, they are nodes.
    ends = next(
        (pair for pair in _ENDS if [len(line & set(pair)) for line in words if line & set(pair)][-1:] == [2]), ()
    )
    titled = len(top) > 1 and not re.search(r"\b\d", top[0]) and all(map(_ALL_NUMBERS.fullmatch, top[1:]))
    table = TextTable(path, bool(ends or titled) if header is None else header, ends, text)
    columns = _end_columns(table, ends, bool(header))
    table.load(range(table.width))
    table.require_present(columns, "name both ends of the edge, or remove the line")
    if not table.names and table.width > 2:
        _require_edge_data(table)
    count = len(table.lines)
    names, codes = numbered(
        polars.concat([table.text(column) for column in columns], rechunk=True),
        lambda item: table.place(item % count, columns[item // count]),
    )
    pairs = codes.reshape(2, -1).T
    if header is None and table.names and set(table.names) & set(names):
        _refuse_unclear(path, f"the line {' '.join(table.names)!r:.80} may be a header or an edge")
    first = [names[end] for end in pairs[0]]
    if header is None and not table.names and first[1] == str(count - 1) and first[0] == str(len(np.unique(pairs[1:]))):
        _refuse_unclear(path, f"line {table.lines[0]} may be the numbers of nodes and edges, or an edge")
    if stated not in (None, len(names), count):
        raise InputError(
            f"{path} starts with the count {stated}, but its edges join {len(names)} nodes; "
            "add the missing edges, or remove that line"
        )
    return NamedGraph(names, pairs, False)


def _refuse_unclear(path: Path, doubt: str) -> None:
    raise InputError(f"{path}: {doubt}; say `header = true` to pass over it, or `header = false`")


def _end_columns(table: TextTable, ends: tuple[str, ...], header_stated: bool) -> list[int]:
    if table.width < 2 or (table.width > _WIDEST and not table.names):
        raise InputError(
            f"{table.path} has {table.width} column{'s' * (table.width > 1)}, so it is not a list of edges; write the "
            "two ends of one edge on each line, or give a matrix as `network.weights`"
        )
    if ends and set(ends) <= set(map(folded, table.names or ())):
        return [table.find(name) for name in ends]
    if table.names and (not table.names[0] or (table.width > 2 and not header_stated)):
        raise InputError(f"{table.path} does not say which columns are an edge's ends; call them `source` and `target`")
    return [0, 1]


def _require_edge_data(table: TextTable) -> None:
    """Further columns are passed over only if they can be weights or times."""
    cells = table.frame.fill_null("")
    for row in (~cells.to_series(2).str.contains(f"^(?:{NUMBER.pattern})$")).arg_true()[:1]:
        raise InputError(
            f"{table.place(row, 2)}: {cells.item(row, 2)!r:.40} is not a weight; write two ends on each line, "
            "with a comma between them if names hold spaces, or add the header source,target,…"
        )
    for row in (cells.to_series(2).cast(float) == 0).arg_true()[:1]:
        raise InputError(
            f"{table.place(row, 2)}: a weight of 0 may mean that there is no edge; list only the edges that exist, "
            "or give a matrix as `network.weights`"
        )

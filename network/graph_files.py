"""Graphs that a user brings: edge lists, GraphML, GML and NetworkX objects. Agents are the nodes in natural order."""

import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .errors import InputError
from .names import NUMBER, folded, natural_order, numbered
from .tables import TextTable
from .text_files import filled_lines, format_suffix, read_text

_ENDS = [
    ("source", "target"), ("from", "to"), ("src", "dst"), ("src", "dest"), ("source", "destination"),
    ("sender", "receiver"), ("u", "v"), ("node1", "node2"), ("node_1", "node_2"),
]  # fmt: skip
_UNREAD = {".gexf", ".mtx", ".net", ".dot", ".gv", ".json", ".npy", ".npz", ".adjlist", ".xlsx", ".parquet"}
MARKUP = {".graphml", ".xml", ".gml"}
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
        with warnings.catch_warnings(action="ignore"):  # about attributes, which are not used
            return from_networkx(networkx.read_graphml(path))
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
    text = polars.Series([read_text(path).decode()]).str.replace_all(
        r"(?m)^[ \t]*[#%].*| # .*|[ \t,;]\{.*\}[ \t]*$", ""
    )
    text = text.item().encode()
    lines = filled_lines(text)
    (_, top), (_, second) = next(lines, (0, "")), next(lines, (0, ""))
    stated = None
    if second and re.fullmatch(r"\s*[0-9]{1,15}\s*", top):
        stated, text, top = int(top), text.replace(top.encode(), b"", 1), second
    words = set(re.findall(r"\w+", folded(text[:2000].decode(errors="ignore"))))
    ends = next((pair for pair in _ENDS if words.issuperset(pair)), ())
    if ends == ("u", "v") and not words.isdisjoint("abcwxyz"):  # nodes named by letters
        ends = ()
    if header is None:
        titled = not re.search(r"\b\d", top) and bool(re.fullmatch(r"[\d\s,;|.\"eE+-]+", second))
        header_known, header = False, bool(ends) or titled
    else:
        header_known = True
    table = TextTable(path, header, ends, text)
    if table.width < 2 or (table.width > _WIDEST and not header):
        raise InputError(
            f"{path} has {table.width} column{'s' * (table.width > 1)}, so it is not a list of edges; write the two "
            "ends of one edge on each line, or give a matrix as `network.weights`"
        )
    named = bool(ends) and set(ends) <= set(map(folded, table.names or ()))
    if table.names and not named and ((table.width > 2 and not header_known) or not table.names[0]):
        raise InputError(f"{path} does not say which columns are an edge's ends; call them `source` and `target`")
    columns = [table.find(name) for name in ends] if named else [0, 1]
    table.load(range(table.width))
    for column in columns:
        for row in table.text(column).is_null().arg_true()[:1]:
            raise InputError(
                f"{table.place(row, column)}: an end of the edge is missing; fill it in or remove the line"
            )
    if not table.names and table.width > 2:
        _require_edge_data(table)
    count = len(table.lines)
    names, codes = numbered(
        polars.concat([table.text(column) for column in columns], rechunk=True),
        lambda item: table.place(item % count, columns[item // count]),
    )
    pairs = codes.reshape(2, -1).T
    if not (header or header_known) and [names[end] for end in pairs[0]] == [
        str(len(np.unique(pairs[1:]))),
        str(count - 1),
    ]:
        raise InputError(
            f"{path}, line {table.lines[0]}, may be an edge or the numbers of nodes and edges; "
            "say `header = true` to pass over it, or `header = false`"
        )
    if stated not in (None, len(names), count):
        raise InputError(
            f"{path} starts with the count {stated}, but its edges join {len(names)} nodes; "
            "add the missing edges, or remove that line"
        )
    return NamedGraph(names, pairs, False)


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

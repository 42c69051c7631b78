"""Graphs, weights and traces from the user's files."""

import networkx
import numpy as np
import pytest
from scipy import sparse

from gossiplab.network.errors import InputError
from gossiplab.network.graphs import GraphKind
from gossiplab.network.tables import read_whole_columns
from gossiplab.network.weights import WeightRule

EDGES = "1 2\n2 10\n10 1\n10 9\n"


@pytest.fixture
def read(tmp_path):
    def read(content, name="net.edges", **settings):
        if content is not None:
            (tmp_path / name).write_text(content, encoding="utf-8", newline="")
        return built({"kind": "file", "path": tmp_path / name, **settings})

    return read


def built(value):
    kind = GraphKind.model_validate(value)
    return kind.build(kind.size(), 0)


def named_edges(graph):
    return sorted(f"{graph.names[start]}>{graph.names[end]}" for start, end in graph.edges)


SAME = {
    "clean": EDGES,
    "windows": "\ufeff" + EDGES.replace("\n", "\r\n"),
    "count, both directions and a loop": "4\n" + EDGES + "2 1\n9 10\n9 9\n",
    "comments": "# Nodes: 4\n% sym\n" + EDGES.replace("2 10", "2\t10  # the long link\n#3 4\n"),
    "weights": EDGES.replace("\n", " 0.5\n"),
    "networkx attributes": EDGES.replace("\n", " {'weight': 2, 'kind': 'a b'}\n"),
    "savetxt": "".join(f"{float(u):.18e} {float(v):.18e}\n" for u, v in map(str.split, EDGES.splitlines())),
    "any header": "left,right\n" + EDGES.replace(" ", ","),
    "named columns": "Links\n\nId;Target;Source\n"
    + "".join(f"7;{line}" for line in EDGES.replace(" ", ";").splitlines(True)),
}


@pytest.mark.parametrize("case", SAME)
def test_an_edge_list_reads_the_same_however_it_is_saved(read, case):
    graph = read(SAME[case])
    assert graph.names == ["1", "2", "9", "10"] and graph.edges.tolist() == [[0, 1], [0, 3], [1, 3], [2, 3]]


@pytest.mark.parametrize(
    "content, message",
    [
        (EDGES + "7\n", "line 5, has 1 cell"),
        ("1,2\n2,\n2,3\n", "line 2, column 1: the value is missing"),
        ("1,2\n#N/A,3\n2,3\n", "line 2, column 0: the value is missing"),
        ("6\n" + EDGES, "count 6, but its edges join 4 nodes"),
        ("4 3\n0 1\n1 2\n2 3\n", "line 1 may be the numbers of nodes and edges"),
        ("0 1 1\n1 0 1\n1 1 0\n", "give a matrix as `network.weights`"),
        ("New York Boston\nNew York Albany\n", "line 1, column 2: 'Boston' is not a weight"),
        ("Lyon,Nice\nnice,Rome\n", "spell them alike"),
        ("id,a,b\n5,1,2\n", "call them `source` and `target`"),
        (EDGES + "20 21\n", "2 parts, the largest of 4.*`largest_component = true`"),
        ("# nothing\n", "no rows"),
    ],
)
def test_a_faulty_edge_list_is_refused(read, content, message):
    with pytest.raises(InputError, match=f"net.edges.*{message}"):
        read(content)


def test_words_that_could_head_a_column_may_be_nodes(read):
    assert named_edges(read("source a\na target\n")) == ["a>source", "a>target"]
    assert named_edges(read("u v\nv w\n")) == ["u>v", "v>w"]
    assert named_edges(read("New York,Boston\nBoston,Albany\n")) == ["Albany>Boston", "Boston>New York"]


def test_the_largest_component_keeps_its_names(read):
    assert named_edges(read("a b\nn10 n9\nn9 n2\n", largest_component=True)) == ["n2>n9", "n9>n10"]


def test_a_directed_edge_leads_from_the_source_to_the_target(read):
    assert named_edges(read("to,from\nb,a\nc,b\na,c\n", directed=True)) == ["a>b", "b>c", "c>a"]


def test_graphml_with_repeated_edges_and_text_ids(read, tmp_path):
    networkx.write_graphml(networkx.MultiGraph([(10, 9), (9, 10), (9, 2), (2, 2)]), tmp_path / "net.GraphML")
    assert named_edges(read(None, "net.GraphML")) == ["2>9", "9>10"]


@pytest.mark.parametrize(
    "labels, names", [("Oslo None None", ["0", "1", "2"]), ("Århus Bern Oslo", ["Bern", "Oslo", "Århus"])]
)
def test_gml_may_repeat_edges_and_labels(read, labels, names):
    nodes = "".join(f'node [ id {node} label "{label}" ]\n' for node, label in enumerate(labels.split()))
    edges = "".join(f"edge [ source {u} target {v} ]\n" for u, v in [(0, 1), (0, 1), (1, 2)])
    graph = read(f"graph [\n{nodes}{edges}]\n", "net.gml")
    assert graph.names == names and graph.edge_count == 2


@pytest.mark.parametrize("name", ["net.gml", "net.graphml"])
def test_broken_markup_is_refused(read, name):
    with pytest.raises(InputError, match=f"{name} is not valid"):
        read("graph [ node [", name)


def test_any_networkx_graph_becomes_edges_with_names():
    grid = networkx.grid_2d_graph(2, 11)
    graph = built(GraphKind.model_validate(grid).table())
    assert graph.names == [str(node) for node in sorted(grid)]
    assert named_edges(graph) == sorted(f"{u}>{v}" for u, v in grid.edges)
    assert named_edges(built(networkx.DiGraph([(1, -2), (-2, -10), (-10, 1)]))) == ["-10>1", "-2>-10", "1>-2"]
    assert built(networkx.empty_graph(3)).size == 3


def test_w_is_read_from_text_and_from_arrays(tmp_path):
    matrix = np.array([[1, 2, 0], [0, 1, 2], [2, 0, 1]]) / 3
    np.savetxt(tmp_path / "w.txt", matrix)
    np.savetxt(tmp_path / "w.csv", matrix, delimiter=",")
    np.save(tmp_path / "w.npy", matrix)
    np.savez(tmp_path / "w.npz", weights=matrix)
    sparse.save_npz(tmp_path / "sparse.npz", sparse.csc_array(matrix))
    for path in tmp_path.iterdir():
        rule = WeightRule.model_validate({"kind": "matrix", "path": path})
        assert np.array_equal(rule.build(rule.graph()).matrix.toarray(), matrix), path


@pytest.mark.parametrize(
    "content, message",
    [("0.5,0.5\n", "agents × agents"), ("0.33,0.66\n0.66,0.33\n", "sums to 0.99"), ("a,b\n1,0\n0,1\n", "line 1")],
)
def test_a_faulty_w_is_refused(tmp_path, content, message):
    (path := tmp_path / "w.csv").write_text(content)
    rule = WeightRule.model_validate({"kind": "matrix", "path": path})
    with pytest.raises(InputError, match=f"w.csv.*{message}"):
        rule.build(rule.graph())


@pytest.mark.parametrize(
    "content",
    ["round,u,v\n0,0,1\n1200,2,1\n", "Log\n\nV;note;U;Round\n1.0;a;0;0\n\n1;;2;1.2e3\n", "round u v\n0 0 1\n1200 2 1"],
)
def test_a_trace_is_read_by_its_column_names(tmp_path, content):
    (path := tmp_path / "trace.csv").write_text(content)
    assert read_whole_columns(path, ["round", "u", "v"]).tolist() == [[0, 0, 1], [1200, 2, 1]]


@pytest.mark.parametrize("cell", ["-1", "0.5", "1.000", "", "north", "#REF!", "1e30", '"1,200"'])
def test_a_trace_holds_whole_numbers_only(tmp_path, cell):
    (path := tmp_path / "trace.csv").write_text(f"round,u,v\n{cell},0,1\n0,1,2\n")
    with pytest.raises(InputError, match=r"trace\.csv, line 2, column `round`"):
        read_whole_columns(path, ["round", "u", "v"])


def test_a_trace_needs_its_header(tmp_path):
    (path := tmp_path / "trace.csv").write_text("0,0,1\n")
    with pytest.raises(InputError, match="names its columns: round, u, v"):
        read_whole_columns(path, ["round", "u", "v"])

"""Data files as people save them give the clean file's rows, or a message with the place and the mend."""

import bz2
import gzip

import numpy as np
import polars
import pytest
from scipy import sparse

from gossiplab.agents.data import Data
from gossiplab.network.errors import InputError

CLEAN = "age,dose,label\n34,0.25,yes\n51,1.5,no\n47,-0.75,no\n29,2,yes\n"
FEATURES, TARGETS = [[34, 0.25], [51, 1.5], [47, -0.75], [29, 2]], [1, -1, -1, 1]
BARE = CLEAN.partition("\n")[2]


@pytest.fixture
def load(tmp_path):
    """Load `content` for one agent, which keeps the file's order."""

    def load(content, name="rows.csv", task="binary", agents=1, **settings):
        path = tmp_path / name
        if isinstance(content, dict):
            np.savez(path, **content)
        elif content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Data.model_validate({"kind": "file", "path": path, **settings}).load(agents, 0, task)

    return load


SAME = {
    "clean": (CLEAN, {}),
    "windows": ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
    "old mac": (CLEAN.replace("\n", "\r"), {}),
    "no last line end": (CLEAN.rstrip(), {}),
    "tabs": (CLEAN.replace(",", "\t"), {}),
    "semicolons and quotes": (CLEAN.replace("age,dose,label", '"age","dose","label"').replace(",", ";"), {}),
    "aligned with spaces": (CLEAN.replace(",", "   ").replace("\n", " \n  "), {}),
    "spaces after commas": (CLEAN.replace(",", ", "), {}),
    "decimal commas": (CLEAN.replace(",", ";").replace(".", ","), {"decimal": ","}),
    "title": ("Trial results,,\n\nExported,2024-05-01\n" + CLEAN, {}),
    "title, by position": ("Trial results\n\n" + CLEAN, {"target": 2}),
    "separator line": ("sep=,\n" + CLEAN, {}),
    "savetxt header": ("# " + CLEAN, {}),
    "comment": ("# one, two, three\n" + BARE, {"target": -1}),
    "blank rows": (CLEAN.replace("no\n47", "no\n\n  \n47") + ",,\n\n", {}),
    "empty last column": (CLEAN.replace("\n", ",\n"), {}),
    "header in capitals": (CLEAN.replace("label", "Label "), {}),
    "no header": (BARE, {"target": -1}),
    "numbered header": ("0,1,2\n" + BARE, {"target": 2, "header": True}),
    "numbered header with a name": ("0,1,label\n" + BARE, {}),
    "typographic minus": (CLEAN.replace("-", "−"), {}),
    "row index": ("," + CLEAN.rstrip().replace("\n", "\n7,"), {"drop": [0]}),
    "ids with a hash": ("id," + CLEAN.rstrip().replace("\n", "\n#7,"), {"drop": "id"}),
    "notes": ("note," + CLEAN.rstrip().replace("\n", '\n"a, ""b""\nc",'), {"columns": ["age", "dose"]}),
    "gaps dropped": (CLEAN + "?,1,no\n3,,yes\n1,2,NA\n", {"missing": "drop"}),
    "one against the rest": (CLEAN.replace("1.5,no", "1.5,maybe"), {"positive": "yes"}),
}


@pytest.mark.parametrize("case", SAME)
def test_a_table_reads_the_same_however_it_is_saved(load, case):
    content, settings = SAME[case]
    data = load(content, **{"target": "label", **settings})
    assert data.features.tolist() == FEATURES and data.targets.tolist() == TARGETS
    assert data.features.dtype == data.targets.dtype == float and data.features.flags.c_contiguous


REFUSED = {
    "forgotten target": (CLEAN, {"target": None}, r"`target` must give the column to predict \(age, dose, label\)"),
    "mistyped target": (CLEAN, {"target": "lable"}, "did you mean `label`"),
    "name without header": (BARE, {}, "no header that names `label`"),
    "position too large": (CLEAN, {"target": 3}, "columns are 0 to 2"),
    "repeated name": (CLEAN.replace("dose", "label"), {}, "2 columns called `label`"),
    "question mark": (CLEAN.replace("1.5", "?"), {}, r'line 3, column `dose`: .*missing.*missing = "drop"'),
    "after a blank line": (CLEAN.replace("\n47,-0.75", "\n\n47,"), {}, "line 5, column `dose`: the value is missing"),
    "spreadsheet error": (CLEAN.replace("34", "#DIV/0!"), {}, "line 2, column `age`"),
    "missing label": (CLEAN.replace("1.5,no", "1.5,"), {}, "line 3, column `label`"),
    "short row": (CLEAN.replace("1.5,", ""), {"missing": "drop"}, "line 3, has 2 cells where the header has 3"),
    "short first row": (BARE.replace("0.25,", ""), {"target": -1}, "line 1, has 2 cells where most rows have 3"),
    "long row": (CLEAN.replace("1.5", "1,5"), {}, "line 3, has 4 cells.*decimal comma"),
    "short header": (CLEAN.replace("age,", ""), {"target": -1, "header": True}, "line 2, has 3 cells"),
    "decimal comma": (CLEAN.replace(",", ";").replace(".", ","), {}, 'line 2, column `dose`.*decimal = ","'),
    "point among commas": (CLEAN.replace(",", ";"), {"decimal": ","}, "line 2, column `dose`: 0.25 has a point"),
    "thousands": (CLEAN.replace("51", '"1,051.5"'), {}, "line 3, column `age`.*thousands"),
    "text column": (CLEAN, {"target": "age", "task": "real"}, "line 2, column `label`.*`drop` it"),
    "text target": (CLEAN, {"task": "real"}, "line 2, column `label`.*`softmax`"),
    "infinity": (CLEAN.replace("51", "inf"), {}, "line 3, column `age`: inf is infinite"),
    "third label": (CLEAN + "1,2,maybe\n", {}, "line 6: 'maybe' is one of 3 labels.*`softmax`"),
    "label in capitals": (CLEAN + "1,2,Yes\n", {"task": "classes"}, "line 6 has 'Yes'.*line 2 has 'yes'"),
    "one label": (CLEAN.replace("no", "yes"), {}, "the one label 'yes'"),
    "unknown positive": (CLEAN, {"positive": "ja"}, "no label 'ja'"),
    "row index": ("," + CLEAN.rstrip().replace("\n", "\n7,"), {}, r"drop = \[0\]"),
    "numbered header": ("0,1,label\n" + BARE, {"target": -1}, "line 1.*`header = true`"),
    "totals": ("id,x,y\na,1,2\nb,3,4\nTotal,4,6\n", {"target": "y", "drop": [0], "task": "real"}, "line 4.*totals"),
    "open quote": (CLEAN.replace("51", '"51'), {}, "line 3, opens a quote"),
    "more agents than rows": (CLEAN, {"agents": 5}, "4 rows for 5 agents"),
    "header only": ("age,dose,label\n", {}, "no rows"),
    "empty": ("", {}, "is empty"),
    "latin-1": (CLEAN.replace("no", "né").encode("latin-1"), {}, "line 3, is not UTF-8"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_faulty_table_is_refused_with_the_file_the_place_and_the_mend(load, case):
    content, settings, message = REFUSED[case]
    with pytest.raises(InputError, match=f"rows.csv.*{message}"):
        load(content, **{"target": "label", **settings})


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_large_file_is_read_whole_and_a_fault_deep_in_it_is_found(load, line_end):
    lines = ["Title", "", "x,y", *(f"{row}.5,{row % 2}" for row in range(40_000)), "", ""]
    data = load(line_end.join(lines), name="large [1].csv", target="y")
    assert np.array_equal(data.features[:, 0], np.arange(40_000) + 0.5)
    assert np.array_equal(data.targets, 2 * (np.arange(40_000) % 2) - 1)
    for fault in "1,0,1", "1", "one,1", "nan,1", "1,2":
        with pytest.raises(InputError, match="line 39001"):
            load(line_end.join([*lines[:39_000], fault, *lines[39_000:]]), target="y")


@pytest.mark.parametrize(
    "low, high", [("0", "1"), ("-1", "+1"), ("2", "4"), ("9", "10"), ("False", "True"), ("benign", "malignant")]
)
def test_the_later_of_any_two_labels_is_positive(load, low, high):
    assert load(CLEAN.replace("no", low).replace("yes", high), target="label").targets.tolist() == TARGETS


def test_labels_written_with_and_without_a_point_are_one_class(load):
    data = load("x,y\n1,10\n2,9.0\n3,9\n4,2\n", task="classes", target="y")
    assert data.labels == ["2", "9", "10"] and data.targets.tolist() == [2, 1, 1, 0]


def test_a_table_without_a_target_has_the_label_minus_one(load):
    assert load("x,y\n5,6\n7,8\n", target=False).targets.tolist() == [-1, -1]
    assert load("x,y\n5,6\n7,8\n", target=0, task="real").targets.tolist() == [5, 7]


def test_compressed_text_is_read(load):
    assert load(gzip.compress(CLEAN.encode()), "rows.csv.gz", target="label").features.tolist() == FEATURES
    assert load(bz2.compress(b"1 1:2\n-1 1:3\n"), "rows.bz2").features.tolist() == [[2], [3]]


def test_parquet_is_read_like_text(load, tmp_path):
    frame = polars.read_csv(CLEAN.encode()).with_columns(polars.col("label") == "yes")
    frame.write_parquet(tmp_path / "rows.parquet")
    data = load(None, "rows.parquet", target="label")
    assert data.features.tolist() == FEATURES and data.targets.tolist() == TARGETS
    frame.with_columns(dose=polars.Series([1, None, 2, 3])).write_parquet(tmp_path / "rows.parquet")
    with pytest.raises(InputError, match="row 1, column `dose`: the value is missing"):
        load(None, "rows.parquet", target="label")
    frame.with_columns(dose=polars.date(2024, 5, 1)).write_parquet(tmp_path / "rows.parquet")
    with pytest.raises(InputError, match="column `dose`: '2024-05-01' is not a number"):
        load(None, "rows.parquet", target="label")
    with pytest.raises(InputError, match="not a Parquet file"):
        load(CLEAN, "rows.parquet", target="label")


def test_libsvm_needs_no_extension_and_may_count_from_zero_or_one(load):
    for content in "+1 1:0.5 3:1 \n-1 2:-2 \n", "# made by hand\n1 0:0.5 2:1\n0 1:-2 # odd\n":
        data = load(content, "heart")
        assert data.features.tolist() == [[0.5, 0, 1], [0, -2, 0]] and data.targets.tolist() == [1, -1]


@pytest.mark.parametrize("fault", ["1 2:1 1:1", "1 1:0,5", "yes 1:1", "1 1:nan", "1 1"])
def test_a_faulty_libsvm_line_is_named(load, fault):
    with pytest.raises(InputError, match="heart, line 1501: "):
        load("1 1:1 2:1\n" * 1500 + fault + "\n-1 1:1\n", "heart")


def test_an_archive_gives_rows_to_the_agents_that_it_names(load):
    arrays = {"features": np.asfortranarray(FEATURES, np.float32), "targets": TARGETS, "agent": [1, 0, 1, 1]}
    data = load(arrays, "rows.npz", agents=None)
    assert data.bounds.tolist() == [0, 1, 4] and data.features[:, 0].tolist() == [51, 34, 47, 29]
    assert data.features.dtype == float and data.features.flags.c_contiguous
    assert load(arrays, "rows.npz", agents=2, agent=False, partition="contiguous").bounds.tolist() == [0, 2, 4]
    with pytest.raises(InputError, match="already says which agent"):
        load(arrays, "rows.npz", agents=2, partition="iid")


@pytest.mark.parametrize(
    "arrays, message",
    [
        ({"X": FEATURES}, "unknown array `X`"),
        ({"features": [1.0, 2.0]}, "should be rows × columns"),
        ({"features": FEATURES, "targets": [1, -1]}, "should be 4 rows"),
        ({"features": [[1, 2], [3, np.nan]]}, r"NaN or infinity at \[1, 1\]"),
        ({"features": np.array([[None]])}, "not an .npz of plain arrays"),
        ({"features": FEATURES, "agent": [0, 0, 2, 2]}, "rows for 2 agents"),
        ({"data": [1.0], "indices": [7], "indptr": [0, 1], "shape": [1, 2]}, "sound sparse matrix"),
    ],
)
def test_a_faulty_archive_is_refused(load, arrays, message):
    with pytest.raises(InputError, match=f"rows.npz.*{message}"):
        load(arrays, "rows.npz")


def per_agent(folder, contents, **settings):
    paths = [folder / name for name in contents]
    for path in paths:
        path.write_text(contents[path.name])
    return Data.model_validate({"kind": "file", "paths": paths, **settings}).load(None, 0, "binary")


def test_each_agent_may_have_a_file_whose_columns_are_matched_by_name(tmp_path):
    data = per_agent(tmp_path, {"b.csv": "x,z,y\n1,2,yes\n", "a.tsv": "y\tz\tx\nno\t4\t3\nno\t6\t5\n"}, target="y")
    assert data.features.tolist() == [[1, 2], [3, 4], [5, 6]]
    assert data.targets.tolist() == [1, -1, -1] and data.bounds.tolist() == [0, 1, 3]
    with pytest.raises(InputError, match="only one has w, z"):
        per_agent(tmp_path, {"a.csv": "x,z,y\n1,2,yes\n", "b.csv": "x,w,y\n1,2,no\n"}, target="y")


def test_libsvm_files_share_their_indices(tmp_path):
    data = per_agent(tmp_path, {"a": "1 0:1 1:2\n", "b": "-1 1:3 2:4\n"})
    assert data.features.tolist() == [[1, 2, 0], [0, 3, 4]]


@pytest.mark.parametrize("form", [np.array, sparse.coo_array])
def test_arrays_given_in_code_are_saved_as_a_file_that_loads_alike(tmp_path, form):
    given = {"features": form(np.eye(6)), "targets": np.array(list("abcabc"), object), "intercept": True}
    model = Data.model_validate(given)
    assert isinstance(model.table()["targets"], np.ndarray)
    table = model.saved(tmp_path)
    assert table == model.saved(tmp_path) and table["path"].startswith("inputs/")
    for source in model, Data.model_validate(table, context={"folder": tmp_path}):
        data = source.load(1, 0, "classes")
        assert sparse.issparse(data.features) == (form is not np.array)
        assert np.array_equal(sparse.csr_array(data.features).toarray(), np.column_stack([np.eye(6), np.ones(6)]))
        assert data.targets.tolist() == [0, 1, 2, 0, 1, 2]


@pytest.mark.parametrize(
    "given, message",
    [
        ({"features": [[1, 2], [3]]}, "not an array"),
        ({"features": [[1, np.nan]]}, "NaN"),
        ({"features": [["a"]]}, "holds text"),
        ({"features": [[1], [2]], "targets": np.array(["a", np.nan], object)}, "mixes text"),
    ],
)
def test_faulty_arrays_are_refused(given, message):
    with pytest.raises(ValueError, match=message):
        Data.model_validate(given)

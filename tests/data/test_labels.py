from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gaitzoo.data import read_labels
from gaitzoo.data.tree import Walk
from gaitzoo.errors import DatasetError

WALKS = [Walk((p, w), Path(p, w)) for p in ("007", "012", "Zoë") for w in ("w1", "w2")]
ROWS = [["person", "group", "speed"], ["007", "PD", "1.25"], ["012", "Contrôle", "0.9"]]
ROWS += [["Zoë", "PD", "1"]]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "labels.csv"

    def run(content, target="group", walks=WALKS, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_labels(path, walks, target, **options)

    return run


@given(
    delimiter=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    case=st.sampled_from([str, str.upper, str.title]),
    seven=st.sampled_from(["007", "7", "7.0", " 7 "]),
    commas=st.booleans(),
    quoted=st.booleans(),
    hint=st.booleans(),
)
def test_a_table_reads_however_it_was_saved(
    read, delimiter, encoding, ending, case, seven, commas, quoted, hint
):
    rows = [list(map(case, ROWS[0]))]
    for person, group, speed in ROWS[1:]:
        rows.append([case(person).replace("007", seven), group, speed.replace(".", ".,"[commas])])
    quote = '"' * (quoted or (commas and delimiter == ","))
    lines = [delimiter.join(quote + cell + quote for cell in row) for row in rows]
    content = ending.join([f"sep={delimiter}"] * hint + lines + [delimiter * 2, ""]).encode(
        encoding
    )
    groups, speeds = read(content), read(content, "speed")
    assert groups.classes == ("Contrôle", "PD")
    assert list(groups.values.values()) == [1, 1, 0, 0, 1, 1]
    assert list(speeds.values.values()) == [1.25, 1.25, 0.9, 0.9, 1, 1]
    assert groups.notes == speeds.notes == []


@pytest.mark.parametrize(
    "content",
    ["walk,group\n7\\W1,a\n012/w2,b\n", "person,walk,group\n7,w1,a\n12,012/w2,b\n"],
)
def test_rows_may_name_walks(read, content):
    labels = read(content)
    assert {walk.name: value for walk, value in labels.values.items()} == {"007/w1": 0, "012/w2": 1}
    assert "007/w2, 012/w1, Zoë" in labels.notes[0]


def test_what_does_not_match_is_named(read):
    labels = read("id,group\n7,a\n12,b\n99,a\nzoë,n/a\n", key="ID")
    assert "'99'" in labels.notes[0]
    assert "(Zoë), whose group is empty" in labels.notes[1]
    assert len(labels.values) == 4


def test_a_few_whole_numbers_that_recur_are_classes_unless_told(read):
    walks = [Walk((str(person), "w"), Path("w")) for person in range(30)]
    content = "person,stage,age\n" + "".join(f"{p},{p % 5},{40 + p}\n" for p in range(30))
    stages = read(content, "stage", walks)
    assert stages.classes == tuple("01234")
    assert "--kind number" in stages.notes[0]
    assert read(content, "stage", walks, kind="number").classes == ()
    assert read(content, "age", walks).classes == ()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("person,group\n7,é\n".encode("cp1252"), "CSV UTF-8"),
        ("name,group\n7,a\n", "--key"),
        ("person,grup\n7,a\n", "did you mean grup"),
        ("person,group,Group\n7,a,b\n", "2 columns"),
        ("person,group\n7,a\n007,b\n", "lines 2, 3"),
        ("person,group\n7,1,5\n12,2\n", "decimal comma"),
        ('person,group\n7,"1,250"\n12,980\nZoë,3\n', "decimals or thousands"),
        ("person,group\n7,1.5\n12,2.5\nZoë,slow\n", "text among its numbers"),
        ("person,group\n7,a\n12,A\n", "nothing to predict"),
        ("person,group\n1,a\n2,b\n", "match no walk"),
        ('person,group\n7,"a\n12,b\n', "line 3"),
        ("", "row of headings"),
    ],
)
def test_an_ambiguous_table_is_refused_by_its_cause(read, content, message):
    with pytest.raises(DatasetError, match=message):
        read(content)


def test_a_number_that_fits_two_folders_is_refused(read):
    walks = [Walk((person, "w"), Path("w")) for person in ("07", "007")]
    assert len(read("person,group\n07,a\n007,b\n", walks=walks).values) == 2
    with pytest.raises(DatasetError, match="could be 07, 007"):
        read("person,group\n7,a\n007,b\n", walks=walks)

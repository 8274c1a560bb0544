"""Tables of tags and classes: every column is used, named as unused, or refused."""

# ruff: noqa: E501 (a sample table reads best on one line)

import csv
import io
import json

import numpy as np
import pytest
from dataset_helpers import BLANK, open_detected, problems_text
from formats import write_labelled
from helpers import config, scenes, write, write_classes

from pipeline import UsageError
from pipeline.data.folder.file_tree import LabelError
from pipeline.data.formats.tag_cells import split_names
from pipeline.errors import DataError

NAMES = ("cat", "dog", "bird")
TAGS = [["cat"], ["cat", "dog"], ["dog"], ["dog", "bird"], ["bird"]]
CLASSES = [tags[:1] for tags in TAGS]


def write_table(root, text, stems="ab"):
    for stem in stems:
        write(root / f"images/{stem}.png", BLANK)
    write(root / "tags.csv", text)
    return root


def table(root, header, make_rows, tags=TAGS):
    """Write 1.png to 5.png, and a table with the rows that `make_rows` gives for a file and its tags."""
    rows = [row for number, own in enumerate(tags, 1) for row in make_rows(f"{number}.png", own)]
    csv.writer(text := io.StringIO()).writerows(rows)
    return write_table(root, f"{header}\n{text.getvalue()}", "12345")


def flags(tags):
    return [int(name in tags) for name in NAMES]


def labels_of(dataset):
    return [truth.labels for truth in dataset.truths()]


def a_row_each(file, tags):
    return [[file, name, int(name in tags)] for name in NAMES]


@pytest.mark.parametrize(
    "text",
    [
        "file,tags\na.png,cat|dog\nb.png,dog",
        "file,cat,dog\na.png,1,yes\nb.png,0,x",
        "id,tag\na,cat\na,dog\nb,dog",
        "a.png,cat,dog\nb.png,dog",
        "file,tags\na.png,['cat', 'dog']\nb.png,['dog']",
    ],
)
def test_each_form_of_table_gives_the_same_tags(tmp_path, text):
    assert labels_of(open_detected(write_table(tmp_path, text), "tags")) == [["cat", "dog"], ["dog"]]


def test_a_row_with_no_file_is_quoted_as_it_is(tmp_path):
    with pytest.raises(DataError, match=r"tags.csv:4: expected an image's file and its label, got ''"):
        open_detected(write_table(tmp_path, "file,tags\na.png,cat\nb.png,dog\n,dog"), "tags")


@pytest.mark.parametrize(
    ("column", "join"),
    [("labels", ",".join), ("target", " ".join), ("label", ", ".join), ("class", "|".join), ("animals", json.dumps)],
)
def test_lists_give_tags_unasked_and_never_classes(tmp_path, column, join):
    table(tmp_path, f"image,{column}", lambda file, tags: [[file, join(tags)]])
    for data in (tmp_path, tmp_path / "tags.csv"):
        assert (open_detected(data).task, labels_of(open_detected(data))) == ("tags", TAGS)
    with pytest.raises(DataError, match=r"tags.csv:3: .* has the classes cat, dog; .*--task tags"):
        open_detected(tmp_path, "classes")


@pytest.mark.parametrize("text", ["labels\na,cat dog\nb,dog bird\nc,cat bird", "Target\na,16 0\nb,7 1 2\nc,5"])
def test_words_that_never_stand_alone_may_still_be_tags(tmp_path, text):
    dataset = open_detected(write_table(tmp_path, f"id,{text}", "abc"))
    assert dataset.task == "tags" and len(dataset.truth(0).labels) == 2


def test_a_name_may_hold_a_comma_or_a_space(tmp_path):
    dataset = open_detected(write_table(tmp_path, 'file,label\na.png,"tench, Tinca tinca"\nb.png,hard hat'))
    assert (dataset.task, dataset.classes) == ("classes", ["hard hat", "tench, Tinca tinca"])
    assert open_detected(write_table(tmp_path, "file,labels\na.png,mask\nb.png,no mask")).classes == ["mask", "no mask"]
    write_table(tmp_path, "file,tags\na.png,hat\na.png,no hat\nb.png,hat")
    assert open_detected(tmp_path, "tags").classes == ["hat", "no hat"]
    write_table(tmp_path, "file,tags\na.png,hard hat\nb.png,cat")
    assert labels_of(dataset := open_detected(tmp_path, "tags")) == [["hard hat"], ["cat"]]
    assert "DATA.COLUMNS: {tags: tags}" in problems_text(dataset)
    assert open_detected(tmp_path, "tags", COLUMNS={"tags": "tags"}).classes == ["cat", "hard", "hat"]


@pytest.mark.parametrize(
    "cell",
    [
        "['hard hat', 'cat']", "('hard hat', 'cat')", "{'hard hat', 'cat'}", "['hard hat' 'cat']", "['hard hat'\n 'cat']",
        "array(['hard hat', 'cat'], dtype='<U8')", "[np.str_('hard hat'), np.str_('cat')]", '["hard hat","cat"]',
        '{"choices": ["hard hat", "cat"]}', "{'hard hat': True, 'dog': False, 'cat': 1}", "[hard hat, cat]",
        '{"hard hat",cat}', "(hard hat, cat)", "'hard hat'; 'cat'", "hard hat\ncat", "frozenset({'hard hat', 'cat'})",
    ],
)  # fmt: skip
def test_a_list_is_read_however_it_was_printed(cell):
    assert split_names(cell) == ["hard hat", "cat"]


@pytest.mark.parametrize(
    ("cell", "names"),
    [("('cat',)", ["cat"]), ("set()", []), ("()", []), ("{}", []), ("[3 17]", ["3", "17"]), ("['a, b']", ["a, b"]),
     ("men's|bottle (glass)", ["men's", "bottle (glass)"]), ('["men\'s"]', ["men's"]), ('pipe 12"', ['pipe 12"'])],
)  # fmt: skip
def test_short_lists_and_names_with_marks_of_their_own(cell, names):
    assert split_names(cell) == names


@pytest.mark.parametrize(
    "cell",
    ["['cat', 'dog'", "'cat', 'dog']", "[['cat'], ['dog']]", '[{"taxonomy": [["cat"]]}]', "[0.5, 0.1]", "[None]",
     "['cat', ..., 'dog']", "[open('x')]", "[" * 5000, "a," * 6000, "{'cat': 0.3}", "dict_keys(['cat'])", "[nan]"],
    ids=range(13),
)  # fmt: skip
def test_what_is_no_list_of_names_is_refused(cell):
    with pytest.raises(LabelError):
        split_names(cell)


READ = {
    "present": ("image,label,present", a_row_each, ""),
    "numbered": ("image,label,label 2", lambda file, tags: [[file, *tags]], ""),
    "remarks": ("image,cat,dog,bird,Remarks", lambda file, tags: [[file, *flags(tags), "dark" * len(tags[1:])]], "`Remarks`"),
    "no remarks": ("image,cat,dog,bird,Remarks", lambda file, tags: [[file, *flags(tags), ""]], "`Remarks`"),
    "index": ("Unnamed: 0,image,cat,dog,bird", lambda file, tags: [[int(file[0]) - 1, file, *flags(tags)]], "`Unnamed: 0`"),
    "bare index": (",image,tags", lambda file, tags: [[int(file[0]) - 1, file, "|".join(tags)]], "column 1"),
    "notes": ("photo,cat,dog,bird\nits name,1 if so,0 or 1,any", lambda file, tags: [[file, *flags(tags)]], "csv:2: this line"),
    "title": ("Pets,2024\n\nimage,cat,dog,bird", lambda file, tags: [[file, *flags(tags)]], ""),
    "numbers": ("nr,cat,dog,bird", lambda file, tags: [[file[0], *flags(tags)]], ""),
    "label studio": ("annotator,choice,id,image", lambda file, tags: [[1, json.dumps({"choices": tags}) if tags[1:] else tags[0], file[0], file]], "`annotator`, `id`"),
}  # fmt: skip


@pytest.mark.parametrize(("header", "make_rows", "unused"), READ.values(), ids=READ)
def test_every_column_is_used_or_named(tmp_path, header, make_rows, unused):
    dataset = open_detected(table(tmp_path, header, make_rows), "tags")
    assert (labels_of(dataset), set(dataset.classes)) == (TAGS, set(NAMES))
    assert unused in problems_text(dataset) and ("not used" in problems_text(dataset)) == bool(unused)


SETTLED = {
    "category": ("image,cat,dog,bird,category", lambda file, tags: [[file, *flags(tags), "indoor"]], {"category": None}),
    "flags": ("image,label,seen", a_row_each, {"seen": "present"}),
    "more tags": ("image,label,also", lambda file, tags: [[file, *tags]], {"label": "tags", "also": "tags"}),
    "no names": ("image,first,second", lambda file, tags: [[file, *tags]], {"2": "label", "3": "label"}),
}  # fmt: skip


@pytest.mark.parametrize(("header", "make_rows", "columns"), SETTLED.values(), ids=SETTLED)
def test_a_column_that_could_change_the_tags_is_refused_until_a_key_settles_it(tmp_path, header, make_rows, columns):
    with pytest.raises(DataError, match=r"tags.csv:1: .*DATA.COLUMNS"):
        open_detected(table(tmp_path, header, make_rows), "tags")
    assert labels_of(open_detected(tmp_path, "tags", COLUMNS=columns)) == TAGS


def test_a_column_that_differs_between_one_image_s_rows_is_refused(tmp_path):
    def make_rows(file, tags):
        return [[file, name, "there" if name in tags else "absent"] for name in NAMES]

    with pytest.raises(DataError, match="`state` differs between one image's rows"):
        open_detected(table(tmp_path, "image,label,state", make_rows), "tags")


@pytest.mark.parametrize("show", [str, lambda marks: " ".join(map(str, marks)), lambda marks: np.array(marks, float)])
def test_a_vector_of_flags_is_no_list_of_tags(tmp_path, show):
    with pytest.raises(DataError, match=r"tags.csv:2: its rows of 0 and 1 need a column for each tag"):
        open_detected(table(tmp_path, "image,labels", lambda file, tags: [[file, show(flags(tags))]]))


@pytest.mark.parametrize("task", [None, "tags"])
def test_utf_16_is_refused_by_that_name(tmp_path, task):
    with pytest.raises(UsageError, match=r"tags.csv: UTF-16"):
        open_detected(write_table(tmp_path, "file,tags\na.png,cat\nb.png,dog".encode("utf-16")), task)


def test_a_first_row_whose_image_is_missing_is_no_header(tmp_path):
    with pytest.raises(DataError, match=r"tags.csv:2: there is no image z"):
        open_detected(write_table(tmp_path, "id,tags\nz,cat\na,cat\nb,dog"), "tags")


def test_a_table_of_classes_accounts_for_its_columns_too(tmp_path):
    def make_rows(file, tags):
        return [[file, "pet", tags[0], NAMES.index(tags[0]), "test" if file == "1.png" else "train"]]

    dataset = open_detected(table(tmp_path, "file,category,label,label_id,usage", make_rows))
    assert (dataset.task, labels_of(dataset), dataset.view("test", False).files()) == (
        "classes",
        CLASSES,
        ["images/1.png"],
    )
    assert "not used: `category`, `label_id`" in problems_text(dataset)
    assert labels_of(open_detected(table(tmp_path, "file,label,present", a_row_each, CLASSES))) == CLASSES
    with pytest.raises(DataError, match=r"`wrong` holds flags"):
        open_detected(table(tmp_path, "file,label,wrong", lambda file, tags: [[file, tags[0], len(tags) - 1]]))


def test_a_meaning_that_is_unknown_is_refused():
    with pytest.raises(UsageError, match=r"DATA.COLUMNS: expected a map to file, .*did you mean label"):
        config(COLUMNS={"kind": "lable"})


@pytest.mark.parametrize("source", ["lists", "flags", "voc", "folders"])
def test_the_class_map_merges_and_drops_tags(tmp_path, source):
    if source == "voc":
        images = [
            (image, [(name, [1, 1, 9, 9]) for name in tags]) for (image, _), tags in zip(scenes(5), TAGS, strict=True)
        ]
        write_labelled(tmp_path, "voc", {"": images})
    elif source == "folders":
        write_classes(tmp_path, {"": 2}, NAMES)
    elif source == "flags":
        table(tmp_path, "image,cat,dog,bird", lambda file, tags: [[file, *flags(tags)]])
    else:
        table(tmp_path, "image,tags", lambda file, tags: [[file, "|".join(tags)]])
    dataset = open_detected(tmp_path, "tags", CLASS_MAP={"cat": "pet", "dog": "pet", "bird": None})
    assert dataset.classes == ["pet"] and "CLASS_MAP" not in problems_text(dataset)
    assert dataset.label_counts() == {"pet": 4} and labels_of(dataset).count(["pet"]) == 4 < len(dataset)

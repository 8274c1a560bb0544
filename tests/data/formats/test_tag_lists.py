"""Tables of tags and classes: every column is used, named as unused, or refused."""

# ruff: noqa: E501 (a sample table reads best on one line)

import csv
import io
import json
import re
import shlex

import numpy as np
import pytest
import yaml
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
    if " " in join("ab") and join is not json.dumps:  # which a class's name may have too
        assert "if they are lists, use --task tags" in problems_text(open_detected(tmp_path, "classes"))
        return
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
    assert "--opts DATA.COLUMNS='{tags: tags}'" in problems_text(dataset)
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


def write_cells(root, header, rows):
    """Write a table with a photo for each row, which is the text that follows the photo's name."""
    lines = [f"p{number}.png,{row}" for number, row in enumerate(rows)]
    return write_table(root, "\n".join([header, *lines]), [f"p{number}" for number in range(len(rows))])


def pasted(error, number=0):
    """Return the DATA.COLUMNS that a shell makes of an option in a message."""
    option = re.findall(r"--opts DATA.COLUMNS=('.*?')", str(error.value))[number]
    return yaml.safe_load(shlex.split(option)[0])


@pytest.mark.parametrize(
    ("header", "row"),
    [("id,filename", "{row},{photo}.png"), ("id,photo", "{row},/home/me/{photo}.png"), ("id,image_id", "{row},{photo}"),
     ("id,image", "{row},/data/upload/1/ab12cd0{row}-{photo}.png"), (",photo", "{row},{photo}")],
)  # fmt: skip
def test_a_row_s_number_is_not_taken_for_its_photo(tmp_path, header, row):
    for photo in range(3):
        write(tmp_path / f"photos/{photo}.png", BLANK)
    rows = [f"{row.format(row=number, photo=photo)},{NAMES[photo]}" for number, photo in enumerate([1, 2, 0])]
    write(tmp_path / "labels.csv", "\n".join([f"{header},label", *rows]))
    assert {t.file: t.labels for t in open_detected(tmp_path).truths()} == {
        f"photos/{n}.png": [NAMES[n]] for n in range(3)
    }


def test_a_name_is_looked_for_only_where_the_list_could_mean_it(tmp_path):
    for file in ("train_images/a", "train_images/b", "test_images/a", "test_images/c"):
        write(tmp_path / f"{file}.png", BLANK)
    write(tmp_path / "sample_submission.csv", "image_id,label\nc.png,cat")
    write(tmp_path / "train.csv", text := "image_id,label\na.png,cat\nb.png,dog\n")
    assert open_detected(tmp_path).files() == ["train_images/a.png", "train_images/b.png"]
    for rows, message in [
        ("c.png", "no image c.png"),
        ("test_images/b.png", "no image"),
        ("x/b.png,dog\ny/b.png", "both x/b.png and y"),
    ]:
        write(tmp_path / "train.csv", text.replace("b.png", rows))
        with pytest.raises(DataError, match=message):
            open_detected(tmp_path)


@pytest.mark.parametrize(
    "names",
    [["glass", "bottle", "glass bottle", "paper"], ["glass", "plastic", "bottle", "glass bottle", "plastic bottle"],
     ["bread, white", "bread, white, toasted", "rice, white", "milk"], ["bread", "bread, white", "rice", "rice, white"],
     ["red apple", "green apple", "red pepper", "green pepper"], ["pet/cat", "pet/dog", "N/A", "A+"], ["black", "white", "black/white"]],
)  # fmt: skip
def test_names_that_only_look_like_lists_stay_classes(tmp_path, names):
    dataset = open_detected(write_cells(tmp_path, "file,label", [f'"{name}"' for name in names]))
    assert (dataset.task, dataset.classes) == ("classes", sorted(names))


@pytest.mark.parametrize(
    ("header", "cells", "tags"),
    [("tags", ["haze primary", "farm clear primary road", "clear primary", "farm clear primary"], "clear farm haze primary road"),
     ("label", ['"red,hat"', '"red,cap"', '"blue,hat"', '"blue,cap"'], "blue cap hat red"),
     ("labels", ["a\uff0cb", "b\u3001c"], "a b c"), ("tags", ["a/b", "b/c", "c", "a"], "a b c"), ("tags", ["a+b", "b+a"], "a b"),
     ("tags", ["a|b", "nan", "None", "NA", "-"], "a b"), ("a,b,c", ["1.0,-1.0,T", "1.0,,F", "0.0,1.0,F"], "a b c"),
     ("Age,a,b", ["40,1,1", "41,0,1", "40,1,"], "a b")],
)  # fmt: skip
def test_other_forms_of_tags_need_no_task(tmp_path, header, cells, tags):
    dataset = open_detected(write_cells(tmp_path, f"file,{header}", cells))
    assert (dataset.task, dataset.classes) == ("tags", tags.split())


@pytest.mark.parametrize("task", [None, "tags"])
@pytest.mark.parametrize(
    ("name", "cells"),
    [("fold", "0 1 1 0"), ("is_valid", "True False False False"), ("predicted", "cat cat bird cat"),
     ("supercategory", "pet pet bird pet"), ("notes", ' "dark,dog"  '), ("label_id", "0 1 2 0")],
)  # fmt: skip
def test_one_more_column_beside_a_photo_s_one_class_is_only_named(tmp_path, name, cells, task):
    labels = [*NAMES, "cat"]
    rows = list(map(",".join, zip(labels, cells.split(" "), strict=True)))
    dataset = open_detected(write_cells(tmp_path, f"file,label,{name}", rows), task)
    assert labels_of(dataset) == [[label] for label in labels] and f"not used: `{name}`" in problems_text(dataset)


def test_flags_may_mark_a_split_and_are_then_no_tag(tmp_path):
    write_cells(tmp_path, "file,cat,dog,is_valid", ["1,1,True", "0,1,False", "1,0,False"])
    with pytest.raises(DataError, match="`is_valid` could be a tag or the split") as error:
        open_detected(tmp_path)
    dataset = open_detected(tmp_path, None, "val", COLUMNS=pasted(error))
    assert (dataset.files(), dataset.classes) == (["images/p0.png"], ["cat", "dog"])


@pytest.mark.parametrize("task", [None, "tags"])
@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [("species,is_blurry,is_dark", ["cat,1,0", "dog,0,1", "cat,0,0"], "`species` could hold the labels"),
     ("label,state", ["cat,present", "dog,absent"], "`state` could say whether"),
     ("label,value", ["cat,1", "dog,0"], "`value` could say whether"),
     ("tags", ["cat:0;dog:1", "cat:1;dog:1"], "its tags have scores"),
     ("tags", ["-1 1", "1 -1"], "need a column for each tag")],
)  # fmt: skip
def test_a_table_that_could_mean_something_else_is_refused(tmp_path, header, rows, message, task):
    with pytest.raises(DataError, match=message):
        open_detected(write_cells(tmp_path, f"file,{header}", rows), task)


@pytest.mark.parametrize("task", [None, "tags"])
def test_the_columns_are_shown_and_the_one_that_is_chosen_settles_the_task(tmp_path, task):
    write_cells(tmp_path, "file,Finding Labels,Visit,Patient,View", ["a|b,0,1,PA", "b,1,1,AP", "a,2,2,AP", "a,3,3,PA"])
    with pytest.raises(UsageError, match=r"`Finding Labels` \(a\|b\), `Visit` \(0\).*COLUMNS='\{NAME: label\}'"):
        open_detected(tmp_path, task)
    dataset = open_detected(tmp_path, task, COLUMNS={"Finding Labels": "tags"})
    assert (dataset.task, dataset.classes) == ("tags", ["a", "b"])
    dataset = open_detected(tmp_path, task, COLUMNS={"Finding Labels": "label"})
    assert (dataset.task, dataset.classes) == (task or "classes", ["a", "a|b", "b"])


def test_an_option_in_a_message_keeps_the_columns_that_are_stated(tmp_path):
    write_cells(tmp_path, "file,kind (main),dark,wet", ["cat,1,0", "dog,1,1", "cat,0,0"])
    with pytest.raises(DataError, match="could be a tag") as error:
        open_detected(tmp_path, "tags", COLUMNS={"kind (main)": "label"})
    assert pasted(error, 1) == {"kind (main)": "label", "dark": None, "wet": None}
    assert labels_of(open_detected(tmp_path, "tags", COLUMNS=pasted(error)))[1] == ["dog", "dark", "wet"]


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


def write_boxes(root, name, cells):
    rows = [f"car,1,2,30,40,{cell}" for cell in cells]
    return write_cells(root, f"filename,class,xmin,ymin,xmax,ymax,{name}", rows)


@pytest.mark.parametrize(
    ("name", "cells"), [("confidence", [0.6, 0.9]), ("orientation", [1, 1]), ("guess", ["car", "bus"])]
)
def test_a_column_that_can_t_move_a_box_is_only_named(tmp_path, name, cells):
    assert f"not used: `{name}`" in problems_text(open_detected(write_boxes(tmp_path, name, cells)))


@pytest.mark.parametrize(("name", "task"), [("rot", None), ("heading", None), ("phi", "rotated")])
def test_numbers_that_could_turn_a_box_are_refused(tmp_path, name, task):
    with pytest.raises(DataError, match=f"`{name}` could turn the boxes"):
        open_detected(write_boxes(tmp_path, name, [148, 32]), task)

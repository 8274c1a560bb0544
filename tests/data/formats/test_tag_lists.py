"""Tags in a CSV file."""

import pytest
from dataset_helpers import BLANK, open_detected
from helpers import write

from pipeline.errors import DataError


def write_table(root, text):
    write(root / "a.png", BLANK)
    write(root / "b.png", BLANK)
    write(root / "tags.csv", text)
    return root


@pytest.mark.parametrize(
    "text",
    [
        "file,tags\na.png,cat|dog\nb.png,dog",
        "file,cat,dog\na.png,1,yes\nb.png,0,x",
        "id,tag\na,cat\na,dog\nb,dog",
        "a.png,cat,dog\nb.png,dog",
    ],
)
def test_each_form_of_table_gives_the_same_tags(tmp_path, text):
    dataset = open_detected(write_table(tmp_path, text), "tags")
    assert [truth.labels for truth in dataset.truths()] == [["cat", "dog"], ["dog"]]


def test_a_row_with_no_file_is_quoted_as_it_is(tmp_path):
    with pytest.raises(DataError, match=r"tags.csv:4: expected an image's file and its label, got ''"):
        open_detected(write_table(tmp_path, "file,tags\na.png,cat\nb.png,dog\n,dog"), "tags")

"""--mode score on MOTChallenge's files."""

import pytest
from helpers import read_json, write

from pipeline import main
from pipeline.errors import DataError
from pipeline.tasks.boxes.mot import _read_tracks

pytest.importorskip("trackeval")
TRUTH = "".join(
    f"{frame},7,{10 * frame},5,20,40,1,-1,-1,-1\n{frame},8,300,5,20,40,0,-1,-1,-1\n" for frame in range(1, 11)
)
SWITCHED = "".join(f"{frame},{1 + (frame > 6)},{10 * frame},5,20,40,0.9,-1,-1,-1\n" for frame in range(1, 11))


def score(data, source, output):
    main(["--mode", "score", "--data", str(data), "--source", str(source), "--output", str(output)])
    return read_json(output / "eval/metrics.json")


@pytest.mark.parametrize("text", [SWITCHED, "\ufeff" + SWITCHED.replace("\n", "\r\n\r\n"), SWITCHED.replace(",", " ")])
def test_one_sequence_gives_the_figures_worked_out_by_hand(tmp_path, text):
    write(tmp_path / "walk/gt/gt.txt", TRUTH)
    metrics = score(tmp_path / "walk", write(tmp_path / "tracks.txt", text), tmp_path / "out")
    assert [metrics[name] for name in ("IDF1", "MOTA", "IDSW", "DetA")] == pytest.approx([0.6, 0.9, 1, 1])


@pytest.mark.parametrize(
    "text",
    [
        TRUTH.replace(",", ";"),
        "Our yard\nframe,id,x,y,w,h\n" + TRUTH,
        TRUTH.replace(",7,", ',"7",').replace("\n", ",\n"),
    ],
    ids=range(3),
)
def test_a_spreadsheet_s_truth_reads_as_the_clean_one(tmp_path, text):
    assert (
        _read_tracks(write(tmp_path / "a.txt", text)).tolist()
        == _read_tracks(write(tmp_path / "b.txt", TRUTH)).tolist()
    )


@pytest.mark.parametrize("text", [TRUTH.replace(",5,", ",,"), "id,frame,x,y,w,h\n" + TRUTH], ids=range(2))
def test_columns_are_never_shifted(tmp_path, text):
    with pytest.raises(DataError, match=r"gt.txt:1: (expected finite numbers|these columns are not)"):
        _read_tracks(write(tmp_path / "gt.txt", text))


def test_several_sequences_and_one_with_no_tracks(tmp_path, capsys):
    for name in "ab":
        write(tmp_path / f"data/{name}/gt/gt.txt", TRUTH)
    write(tmp_path / "ours/a.txt", SWITCHED)
    with pytest.raises(SystemExit):
        score(tmp_path / "data", tmp_path / "ours", tmp_path / "out")
    assert "has no b.txt" in capsys.readouterr().err
    write(tmp_path / "ours/b.txt", "")
    metrics = score(tmp_path / "data", tmp_path / "ours", tmp_path / "out")
    assert [metrics[name] for name in ("IDF1", "a/IDF1", "b/IDF1")] == pytest.approx([0.4, 0.6, 0])


@pytest.mark.parametrize(
    ("line", "message"),
    [("1,-1,0,0,9,9", "detections"), ("0,1,0,0,9,9", "from 1"), ("frame,id", "expected"), ("1,1,0,0,9,9", "twice")],
)
def test_a_faulty_line_is_named(tmp_path, capsys, line, message):
    write(tmp_path / "walk/gt/gt.txt", TRUTH)
    with pytest.raises(SystemExit):
        score(tmp_path / "walk", write(tmp_path / "t.txt", f"1,1,0,0,9,9\n{line}\n"), tmp_path / "out")
    assert message in (said := capsys.readouterr().err) and "t.txt:2" in said


def classed_truth(kinds):
    """A track for each pair of whether it counts and its class, and perfect tracks of them all."""
    rows = [(frame, n, 100 * n + frame, *kind) for frame in range(1, 11) for n, kind in enumerate(kinds, 1)]
    truth = "".join(f"{frame},{n},{x},20,30,40,{counts},{label},1.0\n" for frame, n, x, counts, label in rows)
    return truth, "".join(f"{frame},{n},{x},20,30,40,0.9,-1,-1,-1\n" for frame, n, x, *_ in rows)


@pytest.mark.parametrize("kinds", [[(1, 1), (1, 2), (1, 3)], [(1, 0), (1, -1), (1, 40)], [(1, 2), (0, 2), (1, 8)]])
def test_every_class_of_cvat_s_export_is_scored(tmp_path, kinds):
    truth, tracks = classed_truth(kinds)
    write(tmp_path / "yard/gt/gt.txt", truth)
    assert score(tmp_path / "yard", write(tmp_path / "t.txt", tracks), tmp_path / "out")["MOTA"] == 1
    without_last = "".join(line for line in tracks.splitlines(keepends=True) if line.split(",")[1] != "3")
    metrics = score(tmp_path / "yard", write(tmp_path / "t.txt", without_last), tmp_path / "out")
    assert metrics["MOTA"] == pytest.approx(1 - 1 / sum(counts for counts, _ in kinds))


@pytest.mark.parametrize(("folder", "settings"), [("MOT17-02-DPM", ""), ("renamed", "[Sequence]\nname=MOT17-02-DPM\n")])
def test_mot17_s_own_files_keep_its_rules(tmp_path, folder, settings):
    truth, tracks = classed_truth([(1, 1), (0, 3), (0, 12)])  # a pedestrian, a car and a reflection
    write(tmp_path / folder / "gt/gt.txt", truth), write(tmp_path / folder / "seqinfo.ini", settings)
    assert score(tmp_path / folder, write(tmp_path / "t.txt", tracks), tmp_path / "out")["MOTA"] == 0


def test_a_score_in_the_seventh_column_counts(tmp_path):
    truth, tracks = classed_truth([(0.87, 3), (1, 3)])
    write(tmp_path / "yard/gt/gt.txt", truth)
    assert score(tmp_path / "yard", write(tmp_path / "t.txt", tracks), tmp_path / "out")["MOTA"] == 1


@pytest.mark.parametrize("header", ["frame,id,x1,y1,x2,y2", "frame,id,x,y,w,h,class,conf,visibility"])
def test_a_header_of_other_columns_is_refused(tmp_path, capsys, header):
    truth, tracks = classed_truth([(1, 1)])
    write(tmp_path / "yard/gt/gt.txt", f"{header}\n{truth}")
    with pytest.raises(SystemExit, match="2"):
        score(tmp_path / "yard", write(tmp_path / "t.txt", tracks), tmp_path / "out")
    assert "gt.txt:1: these columns are not MOTChallenge's" in capsys.readouterr().err

"""Sorting photos into good and faulty parts. Each verdict rests on evidence, and a folder with none is refused."""

import json
import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from pipeline.data.folder.file_tree import FileTree
from pipeline.data.folder.names import folder_of, is_image, stem
from pipeline.data.folder.part_folders import BY_NAME, KEY_NAMES, Finding, FolderKey, PartFolders
from pipeline.data.folder.part_labels import find_sign_of_labels
from pipeline.data.folder.part_masks import (
    BLACK,
    find_background,
    find_drawing,
    find_part_masks,
    is_filed_with,
    read_mask,
)
from pipeline.data.folder.part_names import DEFECT, GOOD, UNLABELLED, is_filler, is_neutral_path
from pipeline.errors import MAX_LISTED, UsageError
from pipeline.imaging.images import read_image_size
from pipeline.types import FolderRole

MASKS, LEFT_OUT = "masks", "left out"
UNKNOWN = Finding("unknown", "nothing says which")
MARKED = Finding(DEFECT, "by masks that mark a defect")
UNMARKED = Finding(GOOD, "by empty masks")
MOSTLY_MARKED = Finding(DEFECT, "since nearly all have masks that mark a defect")
PLAIN = Finding(GOOD, "as a plain folder of photos")
REMAINING = Finding(GOOD, "as the one folder that DATA.DEFECTS leaves")
KIND_OF_DEFECT = Finding(DEFECT, "as a kind of defect in a held-out split")
MIN_MARKED_SHARE = 0.75  # of a folder's photos, from which an empty or missing mask is a slip
MAX_STRAY_PHOTOS = 3  # such as a dataset's cover picture


class Part(NamedTuple):
    verdict: str
    split: str
    kind: str  # of defect
    masks: Sequence[str]


def recognise_parts(tree: FileTree) -> str:
    """Return, in words, what shows a folder to be for the anomaly task without --task, or ''."""
    by_names = PartFolders(tree, map(folder_of, filter(is_image, tree.files)))
    if Finding(GOOD, BY_NAME) not in by_names.stated.values():  # so no picture of another dataset is opened
        return ""
    sorter = PartSorter(tree)
    folders = sorter.folders
    training = [folders.stated.get(folder) for folder in folders.folders if folders.split_of(folder) == "train"]
    if set(training) == {Finding(GOOD, BY_NAME)}:
        return "only good parts to train on"
    is_for_segmenting = tree.masks and len(folders.find_kinds_of_part()) < 2
    return "good parts, and masks of defects" if any(sorter.owners.values()) and not is_for_segmenting else ""


def describe_folders(roles: Sequence[FolderRole]) -> str:
    """Return an indented line for each."""
    lines = [f"{role['folder']}: {role['images']} {role['taken_for']}, {role['reason']}" for role in roles]
    if len(lines) > MAX_LISTED:
        lines[MAX_LISTED:] = [f"and {len(lines) - MAX_LISTED} more"]
    return "".join(f"\n  {line}" for line in lines)


class PartSorter:
    """Weighs the evidence for each photo: keys and names first, then masks, and then the layout."""

    def __init__(
        self,
        tree: FileTree,
        good: Sequence[str] = (),
        defects: Sequence[str] = (),
        max_megapixels: float = float("inf"),
        keys_must_match: bool = True,
    ) -> None:
        self.tree, self.max_megapixels = tree, max_megapixels
        self.owners = find_part_masks(tree)  # the photos that each mask may belong to
        self.photos = [file for file in tree.files if is_image(file) and file not in self.owners]
        texts = {GOOD: good, DEFECT: defects}
        keys = [FolderKey.parse(verdict, text, tree.root) for verdict in texts for text in texts[verdict]]
        self.folders = PartFolders(tree, map(folder_of, self.photos), keys)
        if keys_must_match and self.photos:
            self.folders.require_keys_to_match()
        self.mask_background = BLACK
        self._masks: dict[str, list[str]] = defaultdict(list)  # of each photo
        self._unused_masks: list[str] = []
        self._findings: dict[str, Finding] = {}

    def sort(self) -> dict[str, Part]:
        """Return each photo that is used, and put what each folder was taken for into the tree's metadata."""
        self._require_one_kind_of_part()
        self._require_no_drawings()
        self._pair_masks()
        photos_in = defaultdict(list)
        for photo in self.photos:
            photos_in[folder_of(photo)].append(photo)
        self._judge_by_paths_and_masks(photos_in)
        self._judge_by_layout(photos_in)
        self._judge_by_one_key()
        self._require_no_labels()
        self.tree.metadata.folders = roles = self._list_roles()
        if UNKNOWN in self._findings.values():
            raise UsageError(self._describe_doubt(roles))
        self.tree.warn_files(self._unused_masks, "masks belong to no one photo, and are not used")
        used = (photo for photo in self.photos if self._findings[photo].verdict != LEFT_OUT)
        good_folders = set(self._folders_with(GOOD))
        return {photo: self._make_part(photo, folder_of(photo) in good_folders) for photo in used}

    def _require_one_kind_of_part(self) -> None:
        if not self.photos:
            raise UsageError(f"{self.tree.root} holds no photos")
        if len(kinds := self.folders.find_kinds_of_part()) > 1:
            raise UsageError(
                f"{self.tree.root} holds several kinds of part; give one of {', '.join(kinds[:MAX_LISTED])}. "
                "If they are of one kind, give DATA.GOOD the path of each folder of good parts"
            )

    def _require_no_drawings(self) -> None:
        if drawing := find_drawing(self.tree, self.photos):
            raise UsageError(
                f"{self.tree.path(drawing)} has a few flat colours, as a mask has, but its name fits no photo. "
                "Name each mask for its photo, as x_mask.png for x.png, or move such pictures away"
            )

    def _require_no_labels(self) -> None:
        """Refuse photos that are good only since nothing says otherwise, if something does."""
        photos = [photo for photo, finding in self._findings.items() if finding in (PLAIN, REMAINING)]
        if photos and (sign := find_sign_of_labels(self.tree, photos)):
            folders = list(dict.fromkeys(folder_of(photo) or "." for photo in photos))
            raise UsageError(
                f"{self.tree.root} is no plain folder of good parts, since {sign}. Sort the photos into good/ and "
                "bad/; or, to train on labels, leave out --task, and `check` says which tasks they serve.\n"
                f"If these folders do hold only good parts, add: {_format_options({GOOD: folders})}"
            )

    def _is_stated(self, verdict: str, folder: str) -> bool:
        return self.folders.stated.get(folder, UNKNOWN).verdict == verdict

    def _pair_masks(self) -> None:
        """Give each mask to its photo. Good parts often have the same stems, and get only what is filed with them."""
        for mask, photos in self.owners.items():
            photos = [p for p in photos if is_filed_with(mask, p) or not self._is_stated(GOOD, folder_of(p))]
            if len(photos) > 1:
                photos = [photo for photo in photos if self.folders.split_of(folder_of(photo)) != "train"]
            try:
                read_image_size(self.tree.path(mask), self.max_megapixels)
                (self._masks[photos[0]] if len(photos) == 1 else self._unused_masks).append(mask)
            except ValueError as error:
                self.tree.report(mask, str(error))
        paired = [self.tree.path(mask) for masks in self._masks.values() for mask in masks]
        self.mask_background = find_background(paired)

    def _has_marks(self, photo: str) -> bool:
        for mask in self._masks[photo]:
            try:
                if read_mask(self.tree.path(mask), self.mask_background).any():
                    return True
            except ValueError as error:
                self.tree.report(mask, str(error))
        return False

    def _judge_by_paths_and_masks(self, photos_in: dict[str, list[str]]) -> None:
        mostly_marked, has_good_folder = [], False
        for folder, photos in photos_in.items():
            stated = self.folders.stated.get(folder, UNKNOWN)
            findings = dict.fromkeys(photos, stated)
            masked = [photo for photo in photos if photo in self._masks] if stated.verdict != DEFECT else []
            marked = list(filter(self._has_marks, masked))
            if stated is UNKNOWN:
                findings |= dict.fromkeys(masked, UNMARKED)
                if len(marked) >= MIN_MARKED_SHARE * len(photos) and self._telling_names(folder):
                    mostly_marked += photos
            if stated is UNKNOWN or marked != photos:  # masks on all good parts outline the parts themselves
                findings |= dict.fromkeys(marked, MARKED)
            has_good_folder |= all(finding.verdict == GOOD for finding in findings.values())
            self._findings |= findings
        if has_good_folder:  # the folders are sorted by verdict
            self._findings |= dict.fromkeys(mostly_marked, MOSTLY_MARKED)

    def _judge_by_layout(self, photos_in: dict[str, list[str]]) -> None:
        folders, good_folders = self.folders, self._folders_with(GOOD)
        has_training = not all(map(folders.is_held_out, good_folders))
        training = (folder for folder in photos_in if not folders.is_held_out(folder))
        trained_names = {name for folder in training for name in folders.own_names(folder)}
        good_splits, marked_folders = set(map(folders.split_of, good_folders)), set(self._folders_with(DEFECT))
        for folder in self._folders_with(UNKNOWN.verdict):
            photos, names, finding = photos_in[folder], self._telling_names(folder), UNKNOWN
            if folders.is_held_out(folder):
                is_kind = not trained_names.issuperset(names)
                # With neither sign, it may be the good parts of its split, under a name that we don't know.
                has_sign = folders.split_of(folder) in good_splits or folder in marked_folders
                if any(map(UNLABELLED.search, names)):
                    finding = Finding(LEFT_OUT, "as a test with no labels")
                elif is_kind and has_sign and good_folders and not folders.may_be(GOOD, folder):
                    finding = KIND_OF_DEFECT
            elif has_training:
                if folder == folders.top and len(photos) <= MAX_STRAY_PHOTOS:
                    finding = Finding(LEFT_OUT, "as strays beside the sorted folders")
            elif not (names or folders.may_be(DEFECT, folder) or self._may_have_masks(folder, photos)):
                finding = PLAIN
            self._findings |= {photo: finding for photo in photos if self._findings[photo] is UNKNOWN}

    def _may_have_masks(self, folder: str, photos: list[str]) -> bool:
        has_stray_masks = bool(self._unused_masks) and self.folders.split_of(folder) != "train"
        return has_stray_masks or any(photo in self._masks for photo in photos)

    def _judge_by_one_key(self) -> None:
        """Let a key that stands alone settle the other folders, where it leaves only one reading."""
        folders, unknown = self.folders, self._folders_with(UNKNOWN.verdict)
        given = {key.verdict for key in folders.keys}
        if given == {GOOD} and Finding(GOOD, BY_NAME) not in folders.stated.values():
            finding = Finding(DEFECT, "since DATA.GOOD names other folders")
            settled = {folder for folder in unknown if self._telling_names(folder) and not folders.may_be(GOOD, folder)}
        elif given == {DEFECT} and not self._folders_with(GOOD) and len(set(map(self._telling_names, unknown))) == 1:
            finding = REMAINING
            settled = {folder for folder in unknown if not folders.may_be(DEFECT, folder)}
        else:
            return
        photos = (photo for photo in self.photos if self._findings[photo] is UNKNOWN and folder_of(photo) in settled)
        self._findings |= dict.fromkeys(photos, finding)

    def _telling_names(self, folder: str) -> tuple[str, ...]:
        """Return the names that set a folder apart from others, unless they say only when or where."""
        names = self.folders.own_names(folder)
        return () if is_neutral_path("/".join(names)) else tuple(name for name in names if not is_neutral_path(name))

    def _folders_with(self, verdict: str) -> list[str]:
        photos = (photo for photo, finding in self._findings.items() if finding.verdict == verdict)
        return list(dict.fromkeys(map(folder_of, photos)))

    def _make_part(self, photo: str, is_among_good: bool) -> Part:
        folder, finding = folder_of(photo), self._findings[photo]
        split = self.folders.split_of(folder) or "train"
        if finding.verdict == GOOD:
            return Part(GOOD, split, GOOD, ())
        names = [] if is_among_good else [name for name in folder.split("/") if name and not is_filler(name)]
        return Part(DEFECT, split, [DEFECT, *names][-1], self._masks.get(photo, ()))

    def _list_roles(self) -> list[FolderRole]:
        counts = Counter((folder_of(photo), *finding) for photo, finding in self._findings.items())
        reason = "by their paths and pictures" + ("" if self.mask_background == BLACK else ", on their borders' colour")
        for mask, photos in self.owners.items():
            folder = folder_of(mask)
            has_own_folder = any(f"/{folder}".endswith(f"/{stem(photo)}") for photo in photos)
            counts[folder_of(folder) if has_own_folder else folder, MASKS, reason] += 1
        return [
            FolderRole(folder=folder or ".", images=count, taken_for=verdict, reason=reason)
            for (folder, verdict, reason), count in counts.items()
        ]

    def _describe_doubt(self, roles: list[FolderRole]) -> str:
        """Return the list of folders, and the options to paste."""
        unknown = [role for role in roles if role["taken_for"] == UNKNOWN.verdict]
        listed = describe_folders(unknown + [role for role in roles if role not in unknown])
        lines = [
            f"{self.tree.root} has folders that may hold good parts or faulty ones:{listed}",
            f"Move each to its right side in this guess, and add it: {_format_options(self._guess_keys())}",
        ]
        if not (self._folders_with(DEFECT) or any(self.folders.may_be(DEFECT, role["folder"]) for role in unknown)):
            lines.append("If all the photos are of good parts, add only: --task anomaly --opts DATA.GOOD='[.]'")
        return "\n".join(lines)

    def _guess_keys(self) -> dict[str, list[str]]:
        """Return keys for all that names and masks don't settle. A doubtful folder goes to the defects."""
        folders = self.folders
        sides = {verdict: [key.text for key in folders.keys if key.verdict == verdict] for verdict in KEY_NAMES}
        counts = Counter((folder_of(photo), finding) for photo, finding in self._findings.items())
        good_splits = set(map(folders.split_of, self._folders_with(GOOD)))
        for folder, finding in sorted(counts, key=lambda row: (not folders.may_be(GOOD, row[0]), -counts[row])):
            if finding is UNKNOWN:
                split = folders.split_of(folder)
                may_be_good = folders.may_be(GOOD, folder) or not folders.is_held_out(folder)
                is_first_good = may_be_good and split not in good_splits and not folders.may_be(DEFECT, folder)
                is_unsorted = (folder, MARKED) in counts and not self._telling_names(folder)  # marked ones stay faulty
                if is_good := is_first_good or is_unsorted:
                    good_splits.add(split)
                sides[GOOD if is_good else DEFECT].append(folder or ".")
            elif finding in (PLAIN, KIND_OF_DEFECT):
                sides[finding.verdict].append(folder or ".")
        return sides


def _format_options(sides: dict[str, list[str]]) -> str:
    return "--task anomaly --opts " + " ".join(
        f"{KEY_NAMES[verdict]}={shlex.quote(json.dumps(texts, ensure_ascii=False))}" for verdict, texts in sides.items()
    )

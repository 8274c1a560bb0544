"""Telling masks from photos by their names."""

from collections.abc import Callable, Sequence

from pipeline.data.folder.names import MASK_FOLDER, MASK_MARK, PHOTO_FOLDER, PHOTO_MARK, folder_of, is_image, stem


def find_masks(files: Sequence[str], split_of: Callable[[str], Sequence[str]]) -> dict[str, str]:
    """Each picture that is another one's mask, by its folder or its name, with that photo's stem."""
    folders = {folder_of(file) for file in files}
    of_masks = {f for f in folders if any(MASK_FOLDER.fullmatch(part) for part in f.split("/")[-2:])}
    of_photos = {f for f in folders if not f or split_of(f"{f}/") or any(map(PHOTO_FOLDER.fullmatch, f.split("/")))}
    of_photos -= of_masks
    pictures = [(file, folder_of(file), stem(file)) for file in files if is_image(file)]
    marked = {file: MASK_MARK.sub("", name) for file, _, name in pictures if MASK_MARK.search(name)}
    if not marked and not any(folder in of_masks for _, folder, _ in pictures):
        return {}
    stems = {name for _, folder, name in pictures if folder in of_photos}
    # Each photo's stem by its shared part: in its own folder and, under None, in any folder of photos.
    photos: dict[tuple[str | None, str], str] = {}
    for file, folder, name in pictures:
        if file not in marked and folder not in of_masks:
            photos.setdefault((folder, PHOTO_MARK.sub("", name)), name)
            if folder in of_photos:
                photos.setdefault((None, PHOTO_MARK.sub("", name)), name)
    found = {}
    for file, folder, name in pictures:
        shared = marked.get(file, name)
        if folder in of_masks and name in stems:
            found[file] = name
        elif file in marked and shared in stems:
            found[file] = shared
        elif folder in of_masks or (file in marked and len(name) > len(shared) + 2):  # _L alone may mean left
            photo = photos.get((folder, shared)) or photos.get((None, shared))
            if photo:
                found[file] = photo
    return found

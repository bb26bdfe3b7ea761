"""LVIS's ``negative_classes`` of a row that holds several images."""

from support import picture, save, write_json

import mixfeed as mf
from mixfeed import transforms as T


def test_a_class_is_absent_from_a_mosaic_only_if_it_is_absent_from_every_tile(tmp_path):
    save(tmp_path / "a.jpg", picture(16, 16))
    absent = [{3, 4, 5}, {3, 4}, {3, 5}]  # from the image whose one object has the class 0, 1 and 2
    file = write_json(
        tmp_path / "lvis.json",
        images=[{"id": n, "file_name": "a.jpg", "neg_category_ids": sorted(absent[n])} for n in range(3)],
        annotations=[{"image_id": n, "category_id": n, "bbox": [0, 0, 16, 16]} for n in range(3)],
        categories=[{"id": n, "name": f"class{n}"} for n in range(6)],
    )
    batch = mf.Loader(mf.sources.Coco(file), global_batch_size=30, transform=[T.Mosaic(32)]).batch(0)

    wanted = [set.intersection(*(absent[tile] for tile in tiles.tolist())) for tiles in batch["classes"]]
    assert [set(map(int, row)) for row in batch["negative_classes"]] == wanted
    assert {3} in wanted and {3, 4} in wanted

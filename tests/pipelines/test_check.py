import re

from tests.making import load, save, write_patches


def test_counts_and_every_kind_of_fault(command, tmp_path):
    write_patches(tmp_path, {"p": 4})
    save(tmp_path / "p/twin.bmp", load(tmp_path / "p/0.png"))
    (tmp_path / "p/3.png").write_bytes(b"junk")
    (tmp_path / "m.csv").write_text(
        "path,label,split,group\np/0.png,a,train,g1\np/1.png,a,train,g2\np/2.png,b,test,g2\n"
        "p/3.png,b,train,g1\np/twin.bmp,a,test,g3\np/gone.png,a,train,g1\n"
    )
    done = command("check", tmp_path / "m.csv")
    assert done.status == 2
    for line in (
        r"a +3 +1",
        r"g1 +3 +0",
        "3.png: empty, or not an image",
        "gone.png: no such file",
        "Group g2 is in test and train",
        r"0.png \(train\) = \S+twin.bmp \(test\)",
    ):
        assert re.search(line, done.text), line


def test_clean_data_passes(command, patches):
    done = command("check", patches)
    assert (done.status, "48 x 48 px (12)" in done.text) == (0, True)

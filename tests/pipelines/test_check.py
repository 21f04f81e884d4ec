import re

import pass_ray
from pass_ray.settings.slides import CheckSettings
from tests.making import load, save, write_patches
from tests.slides import asap, pyramid, square, tissue_of


def test_counts_and_every_kind_of_fault(command, tmp_path):
    write_patches(tmp_path, {"p": 4})
    save(tmp_path / "p/copy.bmp", load(tmp_path / "p/0.png"))
    (tmp_path / "p/3.png").write_bytes(b"junk")
    (tmp_path / "m.csv").write_text(
        "path,label,split,group\np/0.png,a,train,g1\np/1.png,a,train,g2\np/2.png,b,test,g2\n"
        "p/3.png,b,train,g1\np/copy.bmp,a,test,g3\np/gone.png,a,train,g1\n"
    )
    done = command("check", tmp_path / "m.csv")
    assert done.status == 2
    for line in (
        r"a +3 +1",
        r"g1 +3 +0",
        "3.png: empty, or not an image",
        "gone.png: no such file",
        "Group g2 is in test and train",
        r"0.png \(train\) = \S+copy.bmp \(test\)",
    ):
        assert re.search(line, done.text), line


def test_clean_data_passes(command, patches):
    done = command("check", patches, "--group-pattern", r"(\d)\.png")
    assert (done.status, "48 x 48 px (12)" in done.text) == (0, True)
    assert re.search(r"\n5 +2\n", done.text)


def test_slides_are_described_and_every_fault_is_named(cluster, tmp_path, capsys):
    for name, mpp in {"good": 0.5, "scaleless": None, "shifted": 0.25}.items():
        pyramid(tmp_path / f"slides/{name}.tif", tissue_of(512, 512), mpp)
    (tmp_path / "slides/junk.svs").write_bytes(b"junk")
    asap(tmp_path / "xml/good.xml", ("Tumor", square(0, 0, 256, 256)))
    asap(tmp_path / "xml/shifted.xml", ("Tumor", square(900, 0, 999, 99)))
    asap(tmp_path / "xml/scaleless.xml", ("Stroma", square(0, 0, 99, 99)))
    (tmp_path / "t.csv").write_text(
        "case_id,slide_id,label,set\np1,good,macro,train\np1,scaleless,,test\n"
        "p2,shifted,,train\np3,junk,,train\n"
    )
    settings = CheckSettings(annotations=str(tmp_path / "xml"), exhaustive=True)
    findings = pass_ray.check(tmp_path / "t.csv", pass_ray.RunOptions(), settings)
    printed = capsys.readouterr().out
    assert findings.leaks == ["Group p1 is in test and train"]
    assert len(findings.unreadable) == 3
    for line in (
        r"good +\w+ +2 +512 x 512 +0.5 +tumor +p1 +train +1 tumor, exhaustive",
        r"scaleless.tif: .*--slide-mpp.*no class: Stroma",
        r"shifted.tif: 100% of its outlined area is off the slide",
        r"junk.svs: \w+",
    ):
        assert re.search(line, printed), line

import csv
import gzip
import json
import math
import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from skimage import data as photos

import twopass as tp
from twopass.hmm.fasta import Record
from twopass.hmm.letter_model import LetterModel

EXAMPLES = Path(__file__).parents[1] / "examples"
LAMBDA, MODEL, SPRINKLER = (EXAMPLES / name for name in ("lambda_NC_001416.fa", "gc_content.json", "sprinkler.uai"))


@pytest.fixture
def decode(command, tmp_path):
    """Decode this FASTA content under the example model with some fields changed."""

    def run(content, *options, name="in.fa", status=0, **fields):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        (tmp_path / "model.json").write_text(json.dumps(json.loads(MODEL.read_text()) | fields))
        return command("hmm", "decode", name, "--model", "model.json", *options, status=status)

    return run


def test_h11_lambda(command, tmp_path):
    done = command("hmm", "decode", LAMBDA, "-m", MODEL, "--json", "--segments", "s.bed", "--posteriors", "p.csv")
    (record,) = json.loads(done.stdout)["records"]
    assert (record["log_likelihood"], record["best_score"]) == pytest.approx((-66925.277634, -66982.730095), abs=1e-6)
    bed = [line.split("\t") for line in (tmp_path / "s.bed").read_text().splitlines()]
    assert [[record["name"], str(s["start"]), str(s["end"]), s["state"]] for s in record["segments"]] == bed
    assert [row[1] for row in bed] + ["48502"] == ["0"] + [row[2] for row in bed]
    table = np.loadtxt(tmp_path / "p.csv", delimiter=",", skiprows=1, usecols=(1, 2, 3))
    assert_array_equal(table[:, 0], np.arange(48502))
    assert_allclose(table[:, 1:].sum(axis=1), 1, atol=1e-8)
    for start, end, state, posterior in map(dict.values, record["segments"]):
        assert table[start:end, 1 if state == "AT-rich" else 2].mean() == pytest.approx(posterior)
    assert "-66925.277634" in command("hmm", "decode", LAMBDA, "-m", MODEL).stdout


def test_fasta_as_people_save_it(decode):
    clean = ">one\nGGGGCCAT\n>empty\n>two\nATAT\n"
    expected = decode(clean, "--json").stdout
    assert [record["length"] for record in json.loads(expected)["records"]] == [8, 0, 4]
    messy = "\ufeff\r\n; note\r\n> one description\r\ngggg cc\r\n\r\nau \r\n\ufeff>empty\r>two\rATAT"
    assert decode(messy, "--json").stdout == expected
    assert decode(gzip.compress(clean.encode()), "--json", name="in.fa.gz").stdout == expected
    assert decode(clean.encode("utf-16"), "--json", "--encoding", "utf-16").stdout == expected


def test_an_ambiguous_base_sums_over_what_it_may_be():
    sequences = ["GRC", "GAC", "GGC", "nnN"]
    totals = np.exp(LetterModel.read(MODEL).chain([Record("r", sequence, 1) for sequence in sequences]).log_partition())
    assert_allclose(totals[[0, 3]], [totals[1] + totals[2], 1])


def test_names_stay_text(decode, tmp_path):
    done = decode('>=A1,"%d"[red]\x1b[0m\nAA\n', "--posteriors", "p.csv", states=["[b]x:smile:", "@y"])
    assert '=A1,"%d"[red]\\x1b[0m' in done.stdout
    assert "[b]x:smile:" in done.stdout
    header, row, _ = csv.reader((tmp_path / "p.csv").read_text().splitlines())
    assert (header[2:], row[0]) == (["[b]x:smile:", "'@y"], '\'=A1,"%d"[red]\x1b[0m')


@pytest.mark.parametrize(
    ("content", "fields", "message"),
    [
        ("\nACGT\n", {}, "in.fa, line 2: expected a FASTA header"),
        ("", {}, "expected a FASTA header"),
        (">a\nA\n>\nC", {}, "line 3: the header has no name"),
        (">a\nA\n>a\nC", {}, "line 3: the name 'a' is already used on line 1"),
        (">a\nA\n>b\nAC\nGé", {}, "in.fa: record 'b' (from line 3) has 'é' as letter 4"),
        (
            ">a\nA\n>b\nAAT",
            {"emissions": [[1, 0, 0, 0]] * 2},
            "record 'b': the chain has no valid path: no state can emit position 2",
        ),
        (">a\nA", {"transitions": [[0.9, 0.1], [0.5, 0.6]]}, "model.json: transitions[1] adds up to 1.1"),
        (">a\nA", {"start": [1.5, -0.5]}, "start[1] is -0.5"),
        (">a\nA", {"alphabet": "ACG"}, "emissions must have shape (2, 3)"),
        (">a\nA", {"alphabet": "AACG"}, "alphabet must be distinct"),
        (">a\nA", {"states": ["a\tb", "c"]}, "states must be 2 distinct names"),
        (">a\nA", {"ends": [1, 1]}, "unknown key 'ends'"),
    ],
)
def test_decode_names_the_mistake_and_writes_nothing(decode, tmp_path, content, fields, message):
    assert message in decode(content, "--segments", "s.bed", status=1, **fields).stderr
    assert not (tmp_path / "s.bed").exists()


def test_no_command_overwrites_its_input(command, decode, tmp_path):
    assert "would overwrite" in decode(">a\nA", "--segments", "./in.fa", status=1).stderr
    assert "would overwrite" in decode(">a\nA", "--segments", "out", "--posteriors", "out", status=1).stderr
    assert "no such folder" in decode(">a\nA", "--segments", "absent/out", status=1).stderr
    assert "not JSON" in command("hmm", "decode", "in.fa", "-m", "in.fa", status=1).stderr
    Image.new("L", (2, 2)).save(tmp_path / "in.png")
    os.link(tmp_path / "in.png", tmp_path / "same.png")
    assert "would overwrite" in command("filter", "in.png", "-o", "same.png", status=1).stderr
    command("filter", "in.png")
    assert "in.filtered.png exists" in command("filter", "in.png", status=1).stderr


def test_infer(command):
    arguments = ("infer", SPRINKLER, "-e", "2=1", "--samples", 2000, "--seed", 0)
    report = json.loads(command(*arguments, "--json").stdout)
    assert math.exp(report["log_partition"]) == pytest.approx(0.44838)
    assert report["marginals"]["0"][1] == pytest.approx(0.16038 / 0.44838)
    assert report["best"] == {"value": {"0": 0, "1": 1, "2": 1}, "score": pytest.approx(math.log(0.288))}
    assert_allclose(np.mean(report["samples"], axis=0), [row[1] for row in report["marginals"].values()], atol=0.04)
    text = command(*arguments).stdout
    assert "0.357688" in text
    assert text.splitlines()[-2000:] == [" ".join(map(str, sample)) for sample in report["samples"]]
    assert json.loads(command("infer", SPRINKLER, "--no-best", "--no-marginals", "--json").stdout) == {
        "log_partition": pytest.approx(0)
    }


def test_infer_on_a_published_instance(command, data):
    path = data / "networks/uai/Pedigree_11.uai"
    assert "-17.21549" in command("infer", path, "--evidence-file", f"{path}.evid").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-e", "7=1"], "unknown variable '7'"),
        (["-e", "0=2"], "unknown value '2'"),
        (["-e", "0"], "VARIABLE=VALUE"),
        (["-e", "0=0", "-e", "0=1"], "both 0 and 1"),
        (["-e", "0=0", "-e", "1=0", "-e", "2=1", "--no-best", "--no-marginals"], "agrees with the evidence"),
        (["--evidence-file", "absent"], "cannot read absent"),
        (["--encoding", "klingon"], "unknown encoding"),
    ],
)
def test_infer_names_the_mistake(command, arguments, message):
    assert message in command("infer", SPRINKLER, *arguments, status=1).stderr


def test_filter_a_photo(command, tmp_path):
    photo = photos.astronaut()
    Image.fromarray(photo).save(tmp_path / "photo.png")
    Image.fromarray(photos.camera()).save(tmp_path / "guide.png")
    command("filter", "photo.png")
    assert_array_equal(Image.open(tmp_path / "photo.filtered.png"), tp.tree_filter(photo, photo).round())
    command("filter", "photo.png", "--guide", "guide.png", "--sigma", 0.3, "--metric", "chebyshev", "-o", "out.tif")
    assert_array_equal(
        Image.open(tmp_path / "out.tif"), tp.tree_filter(photo, photos.camera(), 0.3, metric="chebyshev").round()
    )


def test_filter_keeps_depth_transparency_and_orientation(command, tmp_path):
    def filtered(image, **details):
        image.save(tmp_path / "in.png", **details)
        command("filter", "in.png", "-o", "out.png", "--sigma", 1e9)
        with Image.open(tmp_path / "out.png") as result:
            return np.asarray(result).tolist()

    assert filtered(Image.fromarray(np.array([[1000, 50_000]], np.uint16))) == [[25_500, 25_500]]
    assert "would lose" in command("filter", "in.png", "-o", "out.jpg", status=1).stderr
    assert filtered(Image.fromarray(np.array([[[10, 255], [20, 9], [200, 0]]], np.uint8))) == [
        [[15, 255], [15, 9], [200, 0]]
    ]
    assert filtered(Image.new("RGB", (1, 1), (1, 2, 3)).quantize()) == [[[1, 2, 3]]]
    (tmp_path / "deep.pgm").write_bytes(b"P5 1 1 65535 \x10\x01")
    command("filter", "deep.pgm")
    assert np.asarray(Image.open(tmp_path / "deep.filtered.png")).tolist() == [[0x1001]]
    turned = Image.Exif()
    turned[0x0112] = 6
    assert filtered(Image.new("L", (2, 1), 5), exif=turned) == [[5], [5]]


def test_filter_refuses_what_it_would_damage(command, tmp_path):
    import tifffile

    tifffile.imwrite(tmp_path / "deep.tif", np.full((4, 5, 3), 1000, np.uint16), photometric="rgb")
    tifffile.imwrite(tmp_path / "pages.tif", np.zeros((2, 5, 5), np.uint8))
    Image.new("L", (2, 2)).save(tmp_path / "small.png")
    Image.new("L", (3, 2)).save(tmp_path / "other.png")
    (tmp_path / "deep.ppm").write_bytes(b"P6 1 1 65535 " + bytes(range(1, 7)))
    (tmp_path / "text.png").write_text("not a picture")
    for arguments, message in [
        (["deep.tif"], "only 8-bit"),
        (["deep.ppm"], "only 8-bit"),
        (["pages.tif"], "several frames"),
        (["text.png"], "cannot read text.png"),
        (["small.png", "--guide", "other.png"], "the guide is 3 x 2"),
        (["small.png", "-o", "out.gif"], "must end in"),
        (["small.png", "--sigma", "0"], "sigma must be above 0"),
    ]:
        assert message in command("filter", *arguments, status=1).stderr
    assert not list(tmp_path.glob("*filtered*"))


def test_a_first_run_says_that_it_compiles(command, tmp_path):
    messages = [command("infer", SPRINKLER, TWOPASS_CACHE_DIR=str(tmp_path / "cache")).stderr for _ in range(2)]
    assert messages == ["Compiling kernels for this machine. Later runs reuse them.\n", ""]

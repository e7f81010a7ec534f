import gzip
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import twopass as tp

INSTANCES = [
    "CSP_12",
    "DBN_11",
    "Grids_12",
    "Grids_14",
    "ObjectDetection_74",
    "Pedigree_11",
    "Promedus_24",
    "Promedus_34",
    "Segmentation_12",
    "linkage_16",
]
MODEL = "MARKOV\n2\n2 3\n1\n2 1 0\n\n6\n1 2 3 4 5 6\n"


def read(tmp_path, text):
    (tmp_path / "m.uai").write_text(text)
    return tp.Network.read(tmp_path / "m.uai")


@pytest.mark.parametrize("name", INSTANCES)
def test_published_answers(data, name):
    path = f"{data}/networks/uai/{name}.uai"
    net = tp.Network.read(path)
    distribution = net.distribution(evidence=net.read_evidence(f"{path}.evid"))
    total, marginals = (np.array((data / f"{path}.{kind}").read_text().split()[1:], float) for kind in ("PR", "MAR"))
    # The published figures have six significant digits.
    assert float(f"{distribution.log_partition() / math.log(10):.6g}") == total[0]
    assert_allclose(
        np.concatenate([[len(row), *row] for row in distribution.marginals().values()]), marginals[1:], atol=1e-6
    )
    best = distribution.best()
    assert distribution.score(best.value) == pytest.approx(best.score, abs=1e-9)
    assert distribution.score(distribution.sample(100, seed=0)).max() <= best.score + 1e-9


def test_n11_the_last_variable_runs_fastest(data):
    markov, bayes = (
        tp.Network.read(data / f"networks/dialects/{name}.uai").distribution() for name in ("markov", "bayes3")
    )
    assert_allclose(markov.marginals()[0], [0.3, 0.7], atol=1e-12)
    assert_allclose(bayes.marginals()[2], [0.388, 0.612], atol=1e-12)


@pytest.mark.parametrize(
    ("name", "content", "encoding"),
    [
        ("m.uai", MODEL.encode(), "utf-8-sig"),
        ("m.uai", MODEL.replace("\n", "\r\n").encode("utf-8-sig"), "utf-8-sig"),
        ("m.uai", MODEL.replace("\n", "\t").lower().encode(), "utf-8-sig"),
        ("m.uai.gz", gzip.compress(MODEL.encode()), "utf-8-sig"),
        ("m.uai", MODEL.encode("utf-16"), "utf-16"),
    ],
)
def test_files_as_people_save_them(tmp_path, name, content, encoding):
    (tmp_path / name).write_bytes(content)
    assert_allclose(tp.Network.read(tmp_path / name, encoding).distribution().marginals()[0], [9 / 21, 12 / 21])


def test_weights_beyond_a_float(tmp_path):
    distribution = read(tmp_path, "MARKOV 1 3 2 1 0 1 0 3 1e-400 3e-400 0.0 3 1e400 1e400 1e400").distribution()
    assert_allclose(distribution.marginals()[0], [0.25, 0.75, 0], atol=1e-12)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (MODEL, "", "line 1: expected MARKOV or BAYES.*end of the file"),
        ("MARKOV", "network", "line 1: expected MARKOV or BAYES"),
        ("2 3", "2 0", "line 3: expected the size of variable 1"),
        ("2 1 0", "2 2 0", r"line 5: expected a variable of factor 0 \(0 to 1\), found '2'"),
        ("\n6\n", "\n5\n", r"line 7: expected the size of factor 0's table \(6\)"),
        ("4 5", "4,5 5", "line 8: .*found '4,5'"),
        ("4 5", "-4 5", "line 8: .*not negative.*'-4'"),
        ("4 5", "nan 5", "line 8: .*'nan'"),
        ("4 5", "inf 5", "line 8: .*'inf'"),
        (" 6\n", "\n", "line 8: .*found the end of the file"),
        (" 6\n", " 6\n7", "line 9: expected the end of the file"),
        ("MARKOV\n2", "MARKOV\n999999999999", "expected the size of variable"),
    ],
)
def test_malformed_models_name_their_line(tmp_path, old, new, message):
    with pytest.raises(tp.InputError, match=f"m.uai, .*{message}"):
        read(tmp_path, MODEL.replace(old, new))


def test_unreadable_files(tmp_path):
    (tmp_path / "wide.uai").write_text(MODEL, "utf-16")
    (tmp_path / "cut.uai.gz").write_bytes(gzip.compress(MODEL.encode())[:-9])
    for name, message in (
        ("wide.uai", "not utf-8-sig text"),
        ("cut.uai.gz", "cannot read"),
        ("absent.uai", "No such file"),
    ):
        with pytest.raises(tp.InputError, match=message):
            tp.Network.read(tmp_path / name)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0", {}),
        ("", "expected the number of observed variables"),
        ("1 1 2", {1: 2}),
        ("2\n1 2\n0 0\n", {1: 2, 0: 0}),
        ("1\n1 1 2", {1: 2}),
        ("1\n0", {}),
        ("1 1 3", r"value of variable 1 \(0 to 2\)"),
        ("1 2 0", r"a variable \(0 to 1\)"),
        ("2 0 0 0 1", "observed with two values"),
        ("2 0 0 1", "found the end of the file"),
        ("1 0 0 1 1", "expected the end of the file"),
    ],
)
def test_evidence_files(tmp_path, text, expected):
    net = read(tmp_path, MODEL)
    (tmp_path / "e").write_text(text)
    if isinstance(expected, dict):
        assert net.read_evidence(tmp_path / "e") == expected
    else:
        with pytest.raises(tp.InputError, match=expected):
            net.read_evidence(tmp_path / "e")

"""The language-model example, and the forms that its text comes in."""

import dataclasses

import numpy as np
import pytest

import char_lm
import text_data

FRENCH = "Où est passé l'été ? « Déjà fini », dit Noël, près du château.\nÇa coûte très cher.\n" * 8
RUSSIAN = "Все счастливые семьи похожи друг на друга, каждая несчастлива по-своему.\n" * 8
JAPANESE = "吾輩は猫である。名前はまだ無い。どこで生れたかとんと見当がつかぬ。\n" * 8
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("text", "encoding"),
    [(FRENCH, e) for e in [*UNICODE, "cp1252"]] + [(RUSSIAN, "cp1251"), (JAPANESE, "shift_jis")],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_encodings_and_line_endings(tmp_path, text, encoding, newline):
    (tmp_path / "text").write_bytes(text.replace("\n", newline).encode(encoding))
    assert text_data.read(tmp_path / "text") == text


def test_a_file_cut_within_a_character(tmp_path, capsys):
    (tmp_path / "text").write_bytes(JAPANESE.encode()[:-2])
    assert text_data.read(tmp_path / "text") == JAPANESE[:-2]
    assert "in the middle of a character" in capsys.readouterr().out


def test_a_guess_is_reported_and_can_be_overruled(tmp_path, capsys):
    (tmp_path / "text").write_bytes(FRENCH.encode("mac_roman"))
    assert text_data.read(tmp_path / "text", "mac_roman") == FRENCH
    assert not capsys.readouterr().out
    (tmp_path / "text").write_bytes(FRENCH.encode("cp1252"))
    text_data.read(tmp_path / "text")
    assert "is not UTF-8. Reading it as" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("contents", "options", "message"),
    [
        (None, [], "cannot read"),
        (b"", [], "200 characters or more, got 0"),
        (np.random.default_rng(0).bytes(4000), [], "does not look like text"),
        (FRENCH.encode(), ["--encoding", "klingon"], "unknown encoding"),
        (FRENCH.encode(), ["--encoding", "ascii"], "can't decode"),
        (FRENCH.encode(), ["--prompt", "Où?!"], r"the text lacks: \['!'\]"),
        (FRENCH.encode(), ["--prompt", "Ou\u0300?!"], r"the text lacks: \['!'\]$"),
    ],
    ids=range(7),
)
def test_bad_input(tmp_path, contents, options, message):
    if contents is not None:
        (tmp_path / "text").write_bytes(contents)
    with pytest.raises(SystemExit, match=message):
        char_lm.main([str(tmp_path / "text"), *options])


@pytest.mark.parametrize("length", [2, 65, 66, 5000])
def test_chunks_predict_each_character_once_in_stream_order(length):
    inputs, targets = char_lm.chunks(np.arange(length), char_lm.SMALL).transpose(1, 2, 0, 3)
    np.testing.assert_array_equal(targets[targets >= 0], np.arange(1, length))
    np.testing.assert_array_equal(inputs[targets >= 0], np.arange(length - 1))


def test_the_bigram_baseline():
    # After a 0: one 0 and two 1s, plus half a count each.
    bits = char_lm.bigram_bits(np.array([0, 0, 1, 0, 1]), np.array([0, 1]), 2)
    assert bits == pytest.approx(-np.log2(2.5 / 4))


@pytest.mark.optimized
@pytest.mark.usefixtures("standard_promotion")
@pytest.mark.parametrize("name", char_lm.STACKS)
@pytest.mark.slow
def test_a_short_run_beats_bigrams_and_samples(monkeypatch, capsys, name):
    plays = text_data.shakespeare()[:400_000]
    monkeypatch.setattr(text_data, "shakespeare", lambda: plays)
    monkeypatch.setattr(char_lm, "SMALL", dataclasses.replace(char_lm.SMALL, features=64))
    options = ["--size", "small", "--steps", "150", "--prompt", "ROMEO", "--sample", "30"]
    bits, bigram = char_lm.main([*options, "--cell", name])
    assert bits < bigram - 0.3
    assert len(capsys.readouterr().out.partition("\nROMEO")[2]) == 31

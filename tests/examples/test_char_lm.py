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
@pytest.mark.parametrize("encoding", UNICODE)
def test_encodings_and_line_endings(tmp_path, encoding, newline):
    (tmp_path / "text").write_bytes(FRENCH.replace("\n", newline).encode(encoding))
    assert text_data.read(tmp_path / "text") == FRENCH


def test_joined_files_lose_every_byte_order_mark(tmp_path):
    (tmp_path / "text").write_bytes(FRENCH.encode("utf-8-sig") * 2)
    assert text_data.read(tmp_path / "text") == FRENCH * 2


def test_a_stray_nul_is_found_by_its_line(tmp_path):
    (tmp_path / "text").write_text(f"{FRENCH}a\0b\n{FRENCH}", "utf-8")
    with pytest.raises(text_data.TextError, match=r"line 17 has '\\x00', and the file has 1 in"):
        text_data.read(tmp_path / "text")


def test_a_file_cut_within_a_character(tmp_path, capsys):
    (tmp_path / "text").write_bytes(JAPANESE.encode()[:-2])
    assert text_data.read(tmp_path / "text") == JAPANESE[:-2]
    assert "in the middle of a character" in capsys.readouterr().out


def test_other_encodings_must_be_named(tmp_path):
    for text, encoding, cause in [
        (FRENCH, "cp1252", "line 1 has the byte 0xf9"),
        (FRENCH, "mac_roman", "line 1 has the byte 0x9d"),
        (RUSSIAN, "cp1251", "line 1 has the byte 0xc2"),
        (RUSSIAN, "utf-16-le", "may be utf-16-le"),
        (RUSSIAN, "utf-16-be", "or utf-16-be"),
        (JAPANESE, "shift_jis", "line 1 has the byte 0x8c"),
        (JAPANESE, "iso-2022-jp", "may be iso-2022-jp"),
    ]:
        (tmp_path / "text").write_bytes(text.encode(encoding))
        with pytest.raises(text_data.TextError, match=f"{cause}.*--encoding"):
            text_data.read(tmp_path / "text")
        assert text_data.read(tmp_path / "text", encoding) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_stray_byte_is_refused_by_its_line(tmp_path, encoding):
    (tmp_path / "text").write_bytes(FRENCH.encode(encoding) + b"\x92" + FRENCH.encode())
    with pytest.raises(text_data.TextError, match="line 17 has the byte 0x92"):
        text_data.read(tmp_path / "text")


@pytest.mark.parametrize(
    ("contents", "options", "message"),
    [
        (None, [], "cannot read"),
        (b"", [], "200 characters or more, got 0"),
        (np.random.default_rng(0).bytes(4000), [], "save it as plain text"),
        (FRENCH.encode(), ["--encoding", "klingon"], "unknown encoding"),
        (FRENCH.encode(), ["--encoding", "hex"], "not a text encoding"),
        (FRENCH.encode(), ["--encoding", "rot13"], "not a text encoding"),
        (FRENCH.encode(), ["--encoding", "ascii"], "not ascii text: line 1"),
        (FRENCH.encode(), ["--prompt", "Où?!"], r"the text lacks: \['!'\]"),
        (FRENCH.encode(), ["--prompt", "Ou\u0300?!"], r"the text lacks: \['!'\]$"),
    ],
    ids=range(9),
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

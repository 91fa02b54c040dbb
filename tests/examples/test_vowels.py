"""The example of packed training and streaming inference."""

import numpy as np
import pytest

import vowels


def test_an_epoch_holds_each_utterance_once():
    utterances = vowels.load("TRAIN")
    unpacked = [
        (frames.tobytes(), speaker)
        for batch in vowels.batches(utterances, np.random.default_rng(0))
        for frames, speaker in zip(
            np.split(batch.frames, batch.offsets[1:]), batch.speakers, strict=False
        )
        if len(frames)
    ]
    assert len(utterances) == 270
    assert sorted(unpacked) == sorted((frames.tobytes(), who) for frames, who in utterances)


@pytest.mark.usefixtures("standard_promotion")
@pytest.mark.slow
def test_a_short_run_learns_and_streams():
    accuracy, difference = vowels.main(["--epochs", "8"])
    assert accuracy > 0.9
    assert difference < 1e-4

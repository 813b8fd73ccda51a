"""A saved file gets the access rights that its folder gives to any new file."""

import contextlib
import os

import pytest
import safetensors.numpy

import xpnet


@pytest.mark.parametrize("interrupted", [False, True])
def test_the_draft_lies_beside_the_file_and_is_removed(tmp_path, monkeypatch, interrupted):
    """Windows and POSIX access lists pass from a folder to a file when it is made, not moved."""
    folders, save_file = [], safetensors.numpy.save_file

    def spy(arrays, draft, metadata):
        folders.append(draft.parent)
        save_file(arrays, draft, metadata)
        if interrupted:
            raise KeyboardInterrupt

    monkeypatch.setattr(safetensors.numpy, "save_file", spy)
    with contextlib.suppress(KeyboardInterrupt):
        xpnet.Network((2, 1)).save(tmp_path / "net")
    assert folders == [tmp_path.resolve()]
    assert os.listdir(tmp_path) == ([] if interrupted else ["net"])

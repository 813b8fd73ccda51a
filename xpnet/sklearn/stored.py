"""What the estimators' stored form needs beside `state.models`."""

from typing import Any

from sklearn.base import BaseEstimator

from ..devices import Device
from ..state.models import Stored


class StoredEstimator(Stored, BaseEstimator):
    """An estimator that is saved and pickled as plain data and arrays."""

    # These hold objects of scikit-learn's own classes, which change with its version.
    _unsaved = ("_metadata_request", "_skl_callbacks", "_parent_callback_ctx")

    def _from_version_1(self, state: dict[str, Any]) -> dict[str, Any]:
        from ..migrations.estimators import upgrade

        return upgrade(self, state)

    def _after_loading(self, device: str | Device) -> None:
        self.device = device
        self.get_params()  # raises if the file lacks one

"""Pickles that say which layout of an estimator's state they hold."""

from typing import Any, ClassVar

from sklearn.base import BaseEstimator


class Versioned(BaseEstimator):
    """An estimator that refuses a pickle which it would misread."""

    _state_version: ClassVar[int]
    """Raise it when fitted attributes, or the classes inside them, change their meaning, and
    convert older states in the estimator's own `__setstate__`."""

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_state_version": self._state_version}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (version := state.pop("_state_version", None)) != self._state_version:
            raise ValueError(
                f"this {type(self).__name__} was pickled with state version {version}, and this "
                f"xpnet reads version {self._state_version}. Use the xpnet that saved it, or fit "
                "again."
            )
        super().__setstate__(state)

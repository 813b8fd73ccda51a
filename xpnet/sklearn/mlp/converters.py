"""Telling skl2onnx about the MLP estimators."""

from typing import Any

from .estimators import MLPClassifier, MLPRegressor


def register_skl2onnx() -> None:
    """Let skl2onnx convert `MLPClassifier` and `MLPRegressor`, alone or in a pipeline.

    They then have the outputs and the options that scikit-learn's own have there.
    """
    from skl2onnx import update_registered_converter as register
    from skl2onnx.common import shape_calculator as shapes

    from .export import convert

    def classifier_shapes(operator: Any) -> None:
        shapes.calculate_linear_classifier_output_shapes(operator)
        if operator.raw_operator._labels.multilabel:
            labels, probabilities = operator.outputs
            labels.type.shape = probabilities.type.shape

    register(
        MLPClassifier,
        "XpnetMLPClassifier",
        classifier_shapes,
        convert,
        options={
            "zipmap": [True, False, "columns"],
            "output_class_labels": [False, True],
            "nocl": [True, False],
        },
    )
    register(
        MLPRegressor, "XpnetMLPRegressor", shapes.calculate_linear_regressor_output_shapes, convert
    )

"""Write the models in version2/, with what each predicts before and after it trains on.

Once a release has written this format, the files stand for what users have stored, and must never
be written again:

    PYTHONPATH=.:tests python tests/files/write_version2.py
"""

import pickle
import warnings
from pathlib import Path

import numpy as np
from saved_cases import CASES, outputs, resume
from sklearn.exceptions import ConvergenceWarning

FOLDER = Path(__file__).with_name("version2")
PICKLED = "perceptron", "mlp_generator", "tabular_classifier"


def main():
    warnings.simplefilter("ignore", ConvergenceWarning)
    FOLDER.mkdir(exist_ok=True)
    expected = {}
    for name, make in CASES.items():
        model, inputs, targets = make()
        model.save(FOLDER / f"{name}.safetensors")
        if name in PICKLED:
            (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(model))
        expected[name] = outputs(model, inputs)
        expected[f"{name}_resumed"] = resume(model, inputs, targets)
    np.savez_compressed(FOLDER / "expected.npz", allow_pickle=False, **expected)


if __name__ == "__main__":
    main()

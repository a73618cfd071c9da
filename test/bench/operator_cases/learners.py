"""The operators of ai.onnx.ml."""

from typing import Any

import numpy as np
from onnx.numpy_helper import from_array

from bench.operator_models import Case, Random, ints, node

FEATURES, CLASSES, TREES, DEPTH = 64, 10, 100, 6
ROWS, TABLE = Random((256, FEATURES)), Random((8192, FEATURES))


def ml(operator: str, *operands: Any, **attributes: Any) -> Case:
    outputs = 2 if operator.endswith("Classifier") else 1
    return node(f"ai.onnx.ml.{operator}", *operands, outputs=outputs, **attributes)


def floats(count: int, seed: int = 1) -> Any:
    return Random((count,)).draw(seed).tolist()


def numbered_trees(prefix: str, targets: int) -> dict[str, Any]:
    """Full trees, as boosting grows them. The children of node i are 2i + 1 and 2i + 2."""
    tree, number = np.indices((TREES, 2 ** (DEPTH + 1) - 1)).reshape(2, -1)
    is_leaf = number >= 2**DEPTH - 1
    lists = {
        "nodes_treeids": tree,
        "nodes_nodeids": number,
        "nodes_featureids": (tree * 7 + number) % FEATURES,
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_values": Random(tree.shape).draw(1) / 2,
        "nodes_truenodeids": (2 * number + 1) * ~is_leaf,
        "nodes_falsenodeids": (2 * number + 2) * ~is_leaf,
        f"{prefix}_treeids": tree[is_leaf],
        f"{prefix}_nodeids": number[is_leaf],
        f"{prefix}_ids": tree[is_leaf] % targets,
        f"{prefix}_weights": Random(tree.shape).draw(2)[is_leaf],
    }
    return {name: values.tolist() for name, values in lists.items()}


def indexed_trees() -> dict[str, Any]:
    """Trees of the same kind, with their leaves in a list of their own."""
    splits = 2**DEPTH - 1
    tree, number = np.indices((TREES, splits)).reshape(2, -1)
    ends = 2 * number + 1 >= splits
    first = np.where(ends, tree * (splits + 1) - splits, tree * splits) + 2 * number + 1
    return {
        "tree_roots": range(0, len(tree), splits),
        "nodes_featureids": ((tree * 7 + number) % FEATURES).tolist(),
        "nodes_modes": from_array(np.zeros(len(tree), np.uint8)),
        "nodes_splits": from_array(Random(tree.shape).draw(1) / 2),
        "nodes_truenodeids": first.tolist(),
        "nodes_falsenodeids": (first + 1).tolist(),
        "nodes_trueleafs": ends.astype(int).tolist(),
        "nodes_falseleafs": ends.astype(int).tolist(),
        "leaf_targetids": [0] * (TREES * (splits + 1)),
        "leaf_weights": from_array(Random((TREES * (splits + 1),)).draw(2)),
    }


def support_vectors(count: int, rows: int, offsets: int) -> dict[str, Any]:
    return {
        "kernel_type": "RBF",
        "kernel_params": [1 / FEATURES, 0.0, 3.0],
        "support_vectors": floats(count * FEATURES),
        "coefficients": floats(rows * count, seed=2),
        "rho": floats(offsets, seed=3),
    }


LINEAR = {"coefficients": floats(CLASSES * FEATURES), "intercepts": floats(CLASSES)}
DUELS = CLASSES * (CLASSES - 1) // 2
MACHINE = support_vectors(70 * CLASSES, CLASSES - 1, DUELS) | {
    "vectors_per_class": [70] * CLASSES,
    "classlabels_ints": range(CLASSES),
}

CASES = [
    ml("TreeEnsemble", ROWS, n_targets=1, **indexed_trees()),
    ml("TreeEnsembleRegressor", ROWS, n_targets=1, **numbered_trees("target", 1)),
    ml(
        "TreeEnsembleClassifier",
        ROWS,
        classlabels_int64s=range(CLASSES),
        post_transform="SOFTMAX",
        **numbered_trees("class", CLASSES),
    ),
    ml(
        "LinearClassifier",
        TABLE,
        classlabels_ints=range(CLASSES),
        post_transform="SOFTMAX",
        **LINEAR,
    ),
    ml("LinearRegressor", TABLE, targets=CLASSES, **LINEAR),
    ml("SVMClassifier", ROWS, **MACHINE),
    ml(
        "SVMClassifier",
        ROWS,
        note="with chances",
        prob_a=floats(DUELS),
        prob_b=floats(DUELS),
        **MACHINE,
    ),
    ml("SVMRegressor", ROWS, n_supports=700, **support_vectors(700, 1, 1)),
    ml("Scaler", TABLE, offset=floats(FEATURES), scale=floats(FEATURES)),
    ml("Normalizer", TABLE, norm="L2"),
    ml("Binarizer", TABLE),
    ml("Imputer", TABLE, imputed_value_floats=floats(FEATURES), replaced_value_float=np.nan),
    ml("OneHotEncoder", Random((8192,), np.int64, 0, 64), cats_int64s=range(64)),
    ml(
        "LabelEncoder",
        Random((200_000,), np.int64, 0, 3000),
        keys_int64s=range(0, 3000, 3),
        values_int64s=range(1000),
    ),
    ml("ArrayFeatureExtractor", TABLE, ints(*range(0, FEATURES, 2))),
    ml("FeatureVectorizer", TABLE, TABLE, inputdimensions=[FEATURES, FEATURES]),
]

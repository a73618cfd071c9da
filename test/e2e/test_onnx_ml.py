"""The operators of ai.onnx.ml, against ONNX Runtime. These models import no other domain."""

import itertools

import numpy as np
import onnx
import pytest
from checks import assert_close, refused
from harness.daemon import Daemon
from harness.graphs import normal
from harness.oracle import expected_outputs
from onnx.numpy_helper import from_array
from single_nodes import answer, assert_as_onnx_runtime, single_node

TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
RELATIONS = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
# Rows and thresholds are drawn from few numbers, so that they are often equal.
NUMBERS = np.float32([-np.inf, -2, -0.1, -0.0, 0, 1e-45, 0.1, 1, 3, np.inf])
ROWS = normal(37, 5)


def ml(op, *operands, opset=3, **attributes):
    outputs = 2 if op.endswith("Classifier") else 1
    return single_node(
        op, *operands, outputs=outputs, domain="ai.onnx.ml", opset=opset, **attributes
    )


def floats(*shape, seed=0):
    return normal(*shape, seed=seed).ravel().tolist()


def awkward_rows(count, dtype=np.float32, with_nan=True):
    choices = np.append(NUMBERS, [np.nan] * with_nan)
    return np.random.default_rng(count).choice(choices, (count, 5)).astype(dtype)


def forest(prefix, targets, trees=9, lowest=-1, seed=0):
    """Uneven trees, some of them a lone leaf. Each leaf votes for all of `targets`."""
    random, nodes, votes = np.random.default_rng(seed), [], []

    def grow(tree, numbers, depth):
        number = next(numbers)
        if random.random() < 0.1 + depth / 8:
            nodes.append([tree, number, 0, "LEAF", 0.0, 0, 0, 0])
            # Sums of these are exact, and some are zero.
            weights = random.integers(32 * lowest, 32, len(targets)) / 256
            votes.extend((tree, number, *vote) for vote in zip(targets, weights, strict=True))
            return number
        question = random.integers(5), random.choice(RELATIONS), float(random.choice(NUMBERS))
        nodes.append(own := [tree, number, *question])
        own += grow(tree, numbers, depth + 1), grow(tree, numbers, depth + 1), random.integers(2)
        return number

    for tree in range(trees):
        grow(tree, itertools.count(), 0)
    names = "treeids nodeids featureids modes values truenodeids falsenodeids"
    names = [f"nodes_{name}" for name in [*names.split(), "missing_value_tracks_true"]]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    columns = [*zip(*nodes, strict=True), *zip(*votes, strict=True)]
    return {name: np.array(column).tolist() for name, column in zip(names, columns, strict=True)}


def check_batches(daemon, dtype=np.float32, **options):
    trees = forest("target", [0, 1, 2], trees=70)
    model, _ = ml("TreeEnsembleRegressor", dtype(ROWS), opened=1, n_targets=3, **trees)
    daemon.load("trees", model, poison="true", **options)
    for count in (1, 2, 17, 128, 257, 700):
        inputs = {"x0": awkward_rows(count, dtype, with_nan=count != 128)}
        assert_close(daemon.infer("trees", inputs), expected_outputs(model, inputs), 0)
    assert daemon.infer("trees", {"x0": dtype(ROWS[:0])})["y0"].shape == (0, 3)


@pytest.mark.parametrize("options", [{}, {"require": "NAIVE"}], ids=str)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_relation_in_batches_of_any_size(daemon, dtype, options):
    check_batches(daemon, dtype, **options)


@pytest.mark.parametrize("threads", [1, 3])
def test_trees_on_other_threads(threads):
    with Daemon(f"--threads={threads}") as daemon:
        check_batches(daemon)


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize(("targets", "voted"), [(1, [0]), (4, [0, 3])])
def test_tree_regressor(daemon, aggregate, targets, voted):
    # ONNX Runtime leaves out the base of a target that has no vote.
    base = [0.5 + i if i in voted else 0.0 for i in range(targets)]
    trees = forest("target", voted) | {"n_targets": targets, "base_values": base}
    for rows in (awkward_rows(50), np.float64(ROWS)):
        node = ml("TreeEnsembleRegressor", rows, aggregate_function=aggregate, **trees)
        assert_as_onnx_runtime(daemon, *node)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(
    ("labels", "voted", "lowest", "base"),
    [
        ([7, -3, 2**40], [0, 1, 2], -1, None),
        ([7, 5, 1, 2], [0, 1, 3], 0, [0.25, 0.5, 0, 0.125]),
        *(([5, 7], [0], low, base) for low in (-1, 0) for base in (None, [0.125], [0.125, 0.25])),
        ([5, 7], [1], -1, None),
    ],
)
def test_tree_classifier(daemon, transform, labels, voted, lowest, base):
    trees = forest("class", voted, lowest=lowest) | {"classlabels_int64s": labels}
    for rows in (awkward_rows(50), np.int64(ROWS * 2)):
        node = ml(
            "TreeEnsembleClassifier", rows, post_transform=transform, base_values=base, **trees
        )
        actual, expected = answer(daemon, *node), expected_outputs(*node)
        np.testing.assert_array_equal(actual["y0"], expected["y0"], strict=True)
        # SOFTMAX_ZERO makes NaN of a row of zeros.
        np.testing.assert_allclose(actual["y1"], expected["y1"], 1e-5, 1e-7, strict=True)


def test_a_target_without_votes_has_its_base(daemon):
    trees = STUMP | {"n_targets": 2, "base_values": [0.0, 3.0]}
    assert (answer(daemon, *ml("TreeEnsembleRegressor", ROWS, **trees))["y0"][:, 1] == 3).all()


def test_two_classes_that_both_have_votes_give_the_better_label(daemon):
    trees = forest("class", [0, 1], lowest=0) | {"classlabels_int64s": [5, 7]}
    node = ml("TreeEnsembleClassifier", ROWS, **trees)
    scores = expected_outputs(*node)["y1"]
    assert_close(answer(daemon, *node), {"y0": np.int64([5, 7])[scores.argmax(1)], "y1": scores})


def test_thresholds_in_float64(daemon):
    trees = forest("target", [0])
    thresholds = np.float64(trees.pop("nodes_values")) * (1 + 1e-12)
    trees |= {"n_targets": 1, "nodes_values_as_tensor": from_array(thresholds)}
    rows = awkward_rows(200)
    expected = expected_outputs(*ml("TreeEnsembleRegressor", np.float64(rows), **trees))
    for given in (rows, np.float64(rows)):
        assert_close(answer(daemon, *ml("TreeEnsembleRegressor", given, **trees)), expected, 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sets_of_members(daemon, dtype):
    sets = [[3], [1, 2, 7, 40, 41, 99], [0.5, -4, 1000, 6]]
    rows = dtype(np.append(np.arange(-5, 101, 0.5), [np.nan, 1000]))[:, None]
    node = ml(
        "TreeEnsemble",
        rows,
        opset=5,
        n_targets=2,
        tree_roots=[0, 1, 2],
        nodes_modes=from_array(np.uint8([6, 6, 6])),
        nodes_splits=from_array(dtype([0, 0, 0])),
        membership_values=from_array(dtype([x for own in sets for x in (*own, np.nan)])),
        nodes_featureids=[0, 0, 0],
        nodes_missing_value_tracks_true=[0, 1, 0],
        nodes_truenodeids=[0, 1, 2],
        nodes_falsenodeids=[3, 3, 3],
        nodes_trueleafs=[1, 1, 1],
        nodes_falseleafs=[1, 1, 1],
        leaf_targetids=[0, 0, 0, 1],
        leaf_weights=from_array(dtype([1, 2, 4, 1])),
    )
    hits = np.hstack(
        [np.isin(rows, sets[0]), np.isin(rows, sets[1]) | np.isnan(rows), np.isin(rows, sets[2])]
    )
    expected = dtype(np.stack([hits @ [1, 2, 4], 3 - hits.sum(1)], 1))
    assert_close(answer(daemon, *node), {"y0": expected}, 0)


STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_featureids": [4, 0, 0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_values": [0.0, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
    "target_treeids": [0, 0],
    "target_nodeids": [1, 2],
    "target_ids": [0, 0],
    "target_weights": [0.25, 0.875],
    "n_targets": 1,
}


@pytest.mark.parametrize("transform", [*TRANSFORMS, "PROBIT"])
def test_the_transform_of_a_lone_score(daemon, transform):
    node = ml("TreeEnsembleRegressor", ROWS, post_transform=transform, **STUMP)
    assert_as_onnx_runtime(daemon, *node, 1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_falsenodeids": [9, 0, 0]}, "has no node 9"),
        ({"nodes_nodeids": [0, 1, 1]}, "twice"),
        ({"nodes_featureids": [5, 0, 0]}, "read 6 features, but a row has 5"),
        ({"nodes_featureids": [-1, 0, 0]}, "no feature -1"),
        ({"nodes_values": [0.0]}, "one length"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "unknown mode 'BRANCH'"),
        ({"target_ids": [0, 1]}, "no class or target 1"),
        ({"base_values": [1.0, 2.0]}, "base_values"),
    ],
)
def test_bad_trees(daemon, change, message):
    with refused("INVALID_ARGUMENT", message):
        answer(daemon, *ml("TreeEnsembleRegressor", ROWS, **STUMP | change))


@pytest.mark.parametrize("as_table", [np.asarray, memoryview], ids=["inputs", "constants"])
@pytest.mark.parametrize(
    ("roots", "split", "vote"),
    [
        ([2], [0, 0, 0, 0], [0, 0]),
        ([1], [0, 1, 0, 0], [0, 0]),
        ([1], [0, 0, -(2**31), 0], [0, 0]),
        ([1], [-1, 0, 0, 0], [0, 0]),
        ([1], [0, 0, 0, 0], [2, 0]),
        ([1], [0, 0, 0, 0], [0, 1]),
    ],
)
def test_tables_that_lead_outside_themselves(daemon, as_table, roots, split, vote):
    one = np.float32([1])
    tables = map(as_table, [np.int32(roots), np.int32([split]), one, np.int32([vote]), one])
    model, inputs = single_node("TreeEnsemble", ROWS, *tables, domain="quern", opset=1)
    with refused("INVALID_ARGUMENT", "out of range"):
        answer(daemon, model, inputs)


def test_a_forest_survives_export(daemon, tmp_path):
    trees = forest("class", [0, 1, 2]) | {"classlabels_int64s": [4, 5, 6]}
    model, inputs = ml("TreeEnsembleClassifier", awkward_rows(50), opened=1, **trees)
    expected = answer(daemon, model, inputs)
    for name in ("model.quern", "model.txtpb"):
        assert daemon.run("export", "single", tmp_path / name).returncode == 0
        daemon.load("exported", (tmp_path / name).read_bytes(), name)
        assert_close(daemon.infer("exported", inputs), expected, 0)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_linear_models(daemon, transform):
    for count, labels in [(1, [5, 7]), (2, [5, 7]), (4, [9, 8, 7, 6])]:
        weights = {"coefficients": floats(count, 5), "intercepts": floats(count, seed=1)}
        weights["post_transform"] = transform
        for rows in (ROWS, np.int32(ROWS * 3)):
            node = ml("LinearClassifier", rows, opened=1, classlabels_ints=labels, **weights)
            assert_as_onnx_runtime(daemon, *node)
        assert_as_onnx_runtime(daemon, *ml("LinearRegressor", ROWS, targets=count, **weights))


def support_vectors(kernel, count, rows):
    return {
        "kernel_type": kernel,
        "kernel_params": [0.3, 0.5, 3.0],
        "support_vectors": floats(count, 5, seed=2),
        "coefficients": floats(rows, count, seed=3),
    }


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("sizes", [[3, 4], [2, 5, 1], [4, 1, 3, 2, 6]], ids=str)
def test_support_vector_classifier(daemon, kernel, sizes):
    duels = len(sizes) * (len(sizes) - 1) // 2
    machine = support_vectors(kernel, sum(sizes), len(sizes) - 1) | {
        "vectors_per_class": sizes,
        "rho": floats(duels, seed=4),
        "classlabels_ints": list(range(9, 9 - len(sizes), -1)),
    }
    chances = {"prob_a": floats(duels, seed=5), "prob_b": floats(duels, seed=6)}
    for more in ({}, chances, {"post_transform": "LOGISTIC"}, {"post_transform": "SOFTMAX"}):
        assert_as_onnx_runtime(daemon, *ml("SVMClassifier", ROWS, opened=1, **machine, **more))


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("one_class", [0, 1])
def test_support_vector_regressor(daemon, kernel, one_class):
    machine = support_vectors(kernel, 7, 1) | {"n_supports": 7, "rho": [0.25]}
    assert_as_onnx_runtime(daemon, *ml("SVMRegressor", ROWS, one_class=one_class, **machine))


def test_machines_without_support_vectors(daemon):
    linear = {"rho": [0.25], "kernel_params": [0.0, 0.0, 0.0]}
    assert_as_onnx_runtime(daemon, *ml("SVMRegressor", ROWS, coefficients=floats(5), **linear))
    for labels in ([5, 7], [3, 2, 1]):
        weights = {"coefficients": floats(len(labels), 5), "classlabels_ints": labels}
        assert_as_onnx_runtime(daemon, *ml("SVMClassifier", ROWS, **weights, **linear))


@pytest.mark.parametrize("spread", [1, 1000])
def test_distances_do_not_cancel_far_from_the_origin(daemon, spread):
    vectors = normal(37, 5, seed=1) * spread + 5000
    machine = support_vectors("RBF", 37, 1) | {"support_vectors": vectors.ravel().tolist()}
    node = ml("SVMRegressor", vectors + ROWS, n_supports=37, rho=[0.0], **machine)
    assert_as_onnx_runtime(daemon, *node)


HOLES = np.where(ROWS > 0.5, np.float32("nan"), np.round(ROWS))
WHOLE = np.int64(ROWS * 2)
KEYS = {"keys_int64s": [2, -1, 2**60, 2, 0], "default_float": 9.5}
PREPARATIONS = [
    ("Scaler", [ROWS], {"offset": floats(5), "scale": floats(5, seed=1)}),
    ("Scaler", [WHOLE], {"offset": [0.5], "scale": [3.0]}),
    ("Scaler", [np.float64(ROWS[0])], {"offset": floats(5), "scale": floats(5, seed=1)}),
    *(("Normalizer", [np.float32(WHOLE[:, :2])], {"norm": norm}) for norm in ("MAX", "L1", "L2")),
    ("Normalizer", [np.int32(WHOLE[0])], {"norm": "L2"}),
    ("Binarizer", [np.float32(WHOLE)], {"threshold": 1.0}),
    ("Imputer", [HOLES], {"imputed_value_floats": floats(5), "replaced_value_float": np.nan}),
    ("Imputer", [np.float32(WHOLE)], {"imputed_value_floats": [7.0], "replaced_value_float": -1.0}),
    ("Imputer", [WHOLE], {"imputed_value_int64s": [5, 6, 7, 8, 2**60], "replaced_value_int64": 1}),
    ("OneHotEncoder", [WHOLE], {"cats_int64s": [2, -1, 0, 2, 50]}),
    ("OneHotEncoder", [HOLES * 1.5], {"cats_int64s": [0, -1]}),
    ("OneHotEncoder", [WHOLE % 3], {"cats_int64s": [2, 0, 1], "zeros": 0}),
    ("LabelEncoder", [np.append(WHOLE, [2**60, 2**60 + 1])], KEYS | {"values_floats": floats(5)}),
    (
        "LabelEncoder",
        [HOLES],
        {"keys_floats": [0.0, np.nan, -1.0], "values_int64s": [4, 5, 6], "opset": 4},
    ),
    (
        "LabelEncoder",
        [np.float64(HOLES)],
        {
            "keys_tensor": from_array(np.float64([-2, 0])),
            "values_tensor": from_array(np.float64([0.1, 0.2])),
            "default_tensor": from_array(np.float64([7])),
            "opset": 4,
        },
    ),
    ("ArrayFeatureExtractor", [ROWS, [4, 0, 4]], {}),
    ("ArrayFeatureExtractor", [WHOLE[0], np.int64([[3], [1]])], {}),
    ("FeatureVectorizer", [ROWS, ROWS[:, :2], ROWS * 2], {"inputdimensions": [3, 4, 5]}),
    ("FeatureVectorizer", [WHOLE[0]], {"inputdimensions": [6]}),
]


@pytest.mark.parametrize(
    ("op", "operands", "attributes"), PREPARATIONS, ids=[p[0] for p in PREPARATIONS]
)
def test_preparing_features(daemon, op, operands, attributes):
    for opened in (0, 2):
        assert_as_onnx_runtime(daemon, *ml(op, *operands, opened=opened, **attributes))


def test_an_unknown_category_can_fail_the_request(daemon):
    model, inputs = ml("OneHotEncoder", np.int64([1, 2]), cats_int64s=[1, 2], zeros=0)
    np.testing.assert_array_equal(answer(daemon, model, inputs)["y0"], np.eye(2))
    with pytest.raises(Exception, match="allows no unknown category"):
        daemon.infer("single", {"x0": np.int64([1, 3])})


def test_maps_are_refused_with_advice(daemon):
    with refused("UNIMPLEMENTED", "ai.onnx.ml.ZipMap", "'zipmap': False"):
        answer(daemon, *ml("ZipMap", ROWS, classlabels_int64s=range(5)))


def test_a_standard_operator_still_needs_its_opset(daemon):
    model = onnx.load_from_string(ml("Binarizer", ROWS)[0])
    model.graph.node.append(onnx.helper.make_node("Relu", ["y0"], ["z"]))
    with refused("INVALID_ARGUMENT", "declares no ONNX opset"):
        daemon.load("model", model.SerializeToString())

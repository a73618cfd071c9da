"""BYTES in every transport, and ONNX's operators on strings."""

import io
import struct
import tempfile
from pathlib import Path

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
import tritonclient.http
from checks import assert_close, refused, rest
from harness.daemon import Daemon, tensors
from harness.graphs import Builder, normal, parse
from harness.oracle import expected_outputs
from PIL import Image, ImageOps, PngImagePlugin
from single_nodes import single_node
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import deserialize_bytes_tensor, serialize_byte_tensor

SWAP = parse(
    "g (string[b, 2] x) => (string[b, 2] y) "
    "{ i = Constant<value = int64[2] {1, 0}>() y = Gather<axis = 1>(x, i) }"
)
ANY_BYTES = np.array([[b"", b"a\0b\xff"], [b"x" * 70_000, "é".encode()]], object)


def strings(*values):
    return np.array(values, object)


def assert_as_onnx_runtime(daemon, model, inputs):
    daemon.load("strings", model, tuning="heuristic")
    encode = np.vectorize(str.encode, [object])
    expected = {
        name: encode(x) if x.dtype == object else x
        for name, x in expected_outputs(model, inputs).items()
    }
    assert_close(daemon.infer("strings", inputs), expected)


def test_every_transport_carries_any_bytes():
    with Daemon("--allow-client-shm") as daemon:
        daemon.load("swap", SWAP)
        want = ANY_BYTES[:, ::-1].tolist()
        assert daemon.client.get_model_metadata("swap").outputs[0].datatype == "BYTES"
        assert (
            daemon.client.get_model_config("swap", as_json=True)["config"]["input"][0]["data_type"]
            == "TYPE_STRING"
        )
        assert daemon.infer("swap", {"x": ANY_BYTES})["y"].tolist() == want
        with tritonclient.http.InferenceServerClient(daemon.http_address) as client:
            assert (
                client.infer("swap", tensors({"x": ANY_BYTES}, tritonclient.http))
                .as_numpy("y")
                .tolist()
                == want
            )

        typed = service_pb2.ModelInferRequest(model_name="swap")
        typed.inputs.add(name="x", datatype="BYTES", shape=[2, 2]).contents.bytes_contents.extend(
            ANY_BYTES.flat
        )
        with grpc.insecure_channel(daemon.address) as channel:
            reply = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(typed)
        assert deserialize_bytes_tensor(reply.raw_output_contents[0]).reshape(2, 2).tolist() == want

        packed = serialize_byte_tensor(ANY_BYTES).item()
        with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
            Path(file.name).write_bytes(packed)
            daemon.client.register_system_shared_memory(
                "r", f"/{Path(file.name).name}", len(packed)
            )
            given, wanted = (
                triton.InferInput("x", [2, 2], "BYTES"),
                triton.InferRequestedOutput("y"),
            )
            given.set_shared_memory("r", len(packed))
            wanted.set_shared_memory("r", len(packed))
            daemon.client.infer("swap", [given], outputs=[wanted])
            assert (
                deserialize_bytes_tensor(Path(file.name).read_bytes()).reshape(2, 2).tolist()
                == want
            )


def test_json_carries_text_and_refuses_other_bytes(daemon):
    daemon.load("swap", SWAP)

    def post(data):
        return rest(
            daemon,
            "/v2/models/swap/infer",
            {"inputs": [{"name": "x", "datatype": "BYTES", "shape": [1, 2], "data": data}]},
        )

    assert post([['"\n\0😀', "NaN"]])[1]["outputs"][0]["data"] == ["NaN", '"\n\0😀']
    assert post(["a", 1]) == (400, {"error": "input 'x': 1 is no string"})
    assert "expected 2 strings" in post(["a"])[1]["error"]
    with tritonclient.http.InferenceServerClient(daemon.http_address) as client:
        as_json = [tritonclient.http.InferRequestedOutput("y", binary_data=False)]
        with pytest.raises(Exception, match="not UTF-8"):
            client.infer("swap", tensors({"x": ANY_BYTES}, tritonclient.http), outputs=as_json)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "expected 2 strings"),
        (bytes(12), "got 3"),
        (bytes(6), "string 1 is cut short"),
        (bytes(4) + struct.pack("<I", 2**32 - 1), "string 1 is cut short"),
    ],
)
def test_lengths_are_walked_before_use(daemon, data, cause):
    daemon.load("swap", SWAP)
    request = service_pb2.ModelInferRequest(model_name="swap", raw_input_contents=[data])
    request.inputs.add(name="x", datatype="BYTES", shape=[1, 2])
    with (
        grpc.insecure_channel(daemon.address) as channel,
        pytest.raises(grpc.RpcError, match=cause),
    ):
        service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request)


def test_batches_of_strings_are_cut_apart_again(gated):
    gated.load("swap", SWAP, config={"max_batch_size": 8, "dynamic_batching": {}})
    requests = [ANY_BYTES, strings([b"one", b"two"]), ANY_BYTES[:1]]
    with gated.busy():
        answers = [gated.enqueue("swap", {"x": x}) for x in requests]
    assert [answer.result()["y"].tolist() for answer in answers] == [
        x[:, ::-1].tolist() for x in requests
    ]
    assert gated.batches("swap") == {4: 1}


TEXTS = strings("The mill, the MILL and a quern", "", "  für  Straße ", "a,b,,c")
WORDS = strings(["b", "a", "?", "b"], ["c", "c", "a", ""])
ROWS = normal(9, 2)
ML, MS = {"domain": "ai.onnx.ml", "opset": 2}, {"domain": "com.microsoft", "opset": 1}
TOKENS = {"mark": 0, "mincharnum": 1, "pad_value": "#", **MS}
NODES = [
    ("StringConcat", [WORDS, TEXTS], {}),
    ("StringSplit", [TEXTS], {"outputs": 2}),
    ("StringSplit", [TEXTS], {"outputs": 2, "delimiter": ",", "maxsplit": 2}),
    ("RegexFullMatch", [TEXTS], {"pattern": r".*\pL{6}.*"}),
    ("Equal", [WORDS, WORDS[1]], {}),
    ("Concat", [WORDS, WORDS[:, :1]], {"axis": 1}),
    ("Transpose", [WORDS], {}),
    ("Where", [WORDS == "a", WORDS, TEXTS], {}),
    ("Tile", [WORDS, np.int64([2, 3])], {}),
    ("GatherElements", [WORDS, np.int64([[3, 0], [1, 1]])], {"axis": 1}),
    ("Cast", [np.float32([0.1, -3e20, np.nan, -np.inf, 7])], {"to": 8}),
    ("Cast", [np.int64([-(2**62) - 1, 0])], {"to": 8}),
    ("Cast", [strings("1e-3", "7")], {"to": 1}),
    ("Cast", [strings("-4611686018427387905", "100.5")], {"to": 7}),
    ("Tokenizer", [TEXTS], {**TOKENS, "tokenexp": r"[a-zA-Z0-9_]+", "mincharnum": 2}),
    ("Tokenizer", [TEXTS.reshape(2, 2)], {**TOKENS, "separators": [" ", ",+"], "mark": 1}),
    ("Tokenizer", [TEXTS], {**TOKENS, "separators": [""]}),
    ("LabelEncoder", [WORDS], {**ML, "keys_strings": ["b", "a"], "values_floats": [1.5, 2.5]}),
    ("LabelEncoder", [WORDS], {**ML, "keys_strings": ["b", ""], "values_strings": ["x", "y"]}),
    (
        "LabelEncoder",
        [np.int64([3, 9])],
        {**ML, "keys_int64s": [9], "values_strings": ["x"], "default_string": "no"},
    ),
    (
        "CategoryMapper",
        [WORDS],
        {**ML, "cats_strings": ["c", "a"], "cats_int64s": [7, 8], "default_int64": -4},
    ),
    (
        "CategoryMapper",
        [np.int64([8, 0])],
        {**ML, "cats_strings": ["c", "a"], "cats_int64s": [7, 8], "default_string": "no"},
    ),
    ("OneHotEncoder", [WORDS], {**ML, "cats_strings": ["c", "a", "b"]}),
    (
        "LinearClassifier",
        [ROWS],
        {
            **ML,
            "outputs": 2,
            "classlabels_strings": ["no", "yes", "?"],
            "coefficients": [1.0, 0, 0, 1, -1, -1],
            "intercepts": [0.0, 0, 0],
        },
    ),
    (
        "TfIdfVectorizer",
        [WORDS],
        {
            "mode": "TF",
            "pool_strings": ["c", "b", "c", "a", "b", "a"],
            "ngram_counts": [0, 2],
            "ngram_indexes": [0, 1, 2, 3],
            "min_gram_length": 1,
            "max_gram_length": 2,
            "max_skip_count": 0,
        },
    ),
]


@pytest.mark.parametrize(("op", "inputs", "attributes"), NODES, ids=[node[0] for node in NODES])
def test_operators_agree_with_onnx_runtime(daemon, op, inputs, attributes):
    assert_as_onnx_runtime(daemon, *single_node(op, *inputs, **attributes))


def test_case_changes_beyond_ascii(daemon):
    model, inputs = single_node(
        "StringNormalizer",
        strings("ÜBER", "Die", "ΟΔΌΣ 𐐀"),
        case_change_action="LOWER",
        stopwords=["über"],
    )
    daemon.load("strings", model)
    assert [word.decode() for word in daemon.infer("strings", inputs)["y0"]] == ["die", "οδόσ 𐐨"]
    with refused("INVALID_ARGUMENT", "expected UTF-8"):
        daemon.infer("strings", {"x0": strings(b"\xff", b"", b"")})


def test_constant_strings_survive_an_export(daemon, tmp_path):
    graph = Builder()
    labels = graph.constant([["zero", "one"], ["", "drei"]], object)
    suffix = graph.node("Constant", name="suffix", value_string="!")
    picked = graph.node("Gather", labels, graph.input("i", ["n"], np.int64))
    daemon.load("strings", graph.model(graph.node("StringConcat", picked, suffix, name="y")))
    inputs = {"i": np.int64([1, 0])}
    assert daemon.infer("strings", inputs)["y"].tolist() == [[b"!", b"drei!"], [b"zero!", b"one!"]]
    daemon.query("export", "strings", tmp_path / "exported.txtpb")
    daemon.query("load", tmp_path / "exported.txtpb")
    assert_close(daemon.infer("exported", inputs), daemon.infer("strings", inputs))


def test_no_arithmetic_and_no_flood_of_strings(daemon):
    with refused("INVALID_ARGUMENT", "to hold numbers, got strings"):
        daemon.load("strings", single_node("Add", WORDS, WORDS)[0])
    with refused("INVALID_ARGUMENT", "string"):
        daemon.load("strings", single_node("BitCast", np.int64([5]), to=8, opset=26)[0])
    model, inputs = single_node("Expand", strings(b"x" * 2**22), np.int64([2**20]))
    daemon.load("strings", model)
    with refused("RESOURCE_EXHAUSTED", "no memory"):
        daemon.infer("strings", inputs)


def test_a_tokenizer_cannot_compile_patterns_without_end():
    model, inputs = single_node("Tokenizer", TEXTS, **TOKENS, separators=[r"\pL{5}"] * 20_000)
    with Daemon("--memory-limit=512MiB") as daemon, refused("RESOURCE_EXHAUSTED", "the strings"):
        daemon.load("words", model)
        daemon.infer("words", inputs)


def test_the_command_takes_and_gives_text(daemon, tmp_path):
    daemon.load(
        "shout",
        parse(
            "g (string[n] x) => (string[n] y) "
            '{ y = StringNormalizer<case_change_action = "UPPER">(x) }'
        ),
    )
    assert 'y BYTES[1]: "A=B, É"' in daemon.run("infer", "shout", "x=a=b, é").stdout
    np.savez(tmp_path / "words.npz", x=np.array(["mühle", "a"]))
    daemon.query("infer", "shout", tmp_path / "words.npz", "-o", tmp_path / "y.npy")
    assert np.load(tmp_path / "y.npy").tolist() == ["MÜHLE".encode(), b"A"]
    nodes = daemon.query("profile", "shout", "--request", tmp_path / "words.npz")["nodes"]
    assert [node["operators"] for node in nodes] == [["StringNormalizer"]]


def decoder(pixel_format="RGB"):
    return parse(
        f"g (uint8[n] x) => (uint8[h, w, c] y) "
        f'{{ y = ImageDecoder<pixel_format = "{pixel_format}">(x) }}'
    )


def saved(kind, mode="RGB", **options):
    file = io.BytesIO()
    pixels = np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8)
    Image.fromarray(pixels).convert(mode).save(file, kind, **options)
    return file.getvalue()


def turned():
    exif = Image.Exif()
    exif[0x112] = 6
    return saved("JPEG", exif=exif)


@pytest.mark.parametrize("pixel_format", ["RGB", "BGR", "Grayscale"])
def test_pictures_decode_as_in_pillow(daemon, pixel_format):
    daemon.load("decoder", decoder(pixel_format))
    files = [saved("JPEG"), saved("JPEG", progressive=True), saved("JPEG", "L"), turned()]
    for file in files + [saved("PNG", mode) for mode in ("RGB", "RGBA", "P", "L", "1")]:
        picture = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB")
        expected = {
            "RGB": np.array(picture),
            "BGR": np.array(picture)[..., ::-1],
            "Grayscale": np.array(picture.convert("L"))[..., None],
        }
        assert_close(
            daemon.infer("decoder", {"x": np.frombuffer(file, np.uint8)}),
            {"y": expected[pixel_format]},
        )


@pytest.mark.unsanitized
def test_the_text_of_a_picture_cannot_fill_the_memory():
    notes = PngImagePlugin.PngInfo()
    notes.add_text("note", "A" * 7_000_000, zip=True)
    notes.chunks *= 200
    notes.add(b"mkBT", bytes(2 << 20))
    with Daemon() as daemon:
        daemon.load("decoder", decoder())
        plain, noted = (
            daemon.infer("decoder", {"x": np.frombuffer(saved("PNG", **options), np.uint8)})
            for options in ({}, {"pnginfo": notes})
        )
        assert_close(noted, plain, 0)
        assert daemon.peak_resident_bytes() < 700e6


def test_bad_and_huge_pictures_are_refused(tmp_path):
    with Daemon("--max-image-pixels=240") as daemon:
        daemon.load("decoder", decoder())
        large = io.BytesIO()
        Image.new("L", (241, 1)).save(large, "PNG")
        for file, code, cause in [
            (large.getvalue(), "RESOURCE_EXHAUSTED", "241x1 pixels, and --max-image-pixels is 240"),
            (saved("JPEG")[:-90], "INVALID_ARGUMENT", "damaged JPEG: it is truncated"),
            (saved("PNG")[:-90], "INVALID_ARGUMENT", "damaged PNG"),
            (saved("BMP"), "UNIMPLEMENTED", "a JPEG or a PNG"),
            (b"", "UNIMPLEMENTED", "a JPEG or a PNG"),
        ]:
            with refused(code, cause):
                daemon.infer("decoder", {"x": np.frombuffer(file, np.uint8)})
        (tmp_path / "photo.jpg").write_bytes(saved("JPEG"))
        assert daemon.query("infer", "decoder", tmp_path / "photo.jpg")["outputs"][0]["shape"] == [
            12,
            20,
            3,
        ]

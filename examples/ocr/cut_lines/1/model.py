"""Cuts out the lines that the detector has marked, with a response for each in reading order."""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
import triton_python_backend_utils as pb

LINE_HEIGHT, LONGEST_LINE = 48, 4096
# The detector marks the core of a line. It is widened by this many times its area over its outline.
WIDENING = 1.6


def boxes(heat: Any) -> Iterator[Any]:
    """The corners of each line, clockwise from its upper left."""
    outlines, _ = cv2.findContours(
        (heat > 0.3).astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )
    for outline in outlines:
        middle, (width, height), angle = cv2.minAreaRect(outline)
        x, y, across, down = cv2.boundingRect(outline)
        if min(width, height) < 3 or heat[y : y + down, x : x + across].max() < 0.6:
            continue
        margin = WIDENING * width * height / (width + height)
        corners = cv2.boxPoints((middle, (width + margin, height + margin), angle))
        yield np.roll(corners, -corners.sum(axis=1).argmin(), axis=0)


def in_reading_order(found: list[Any]) -> list[Any]:
    rows: list[list[Any]] = []
    for box in sorted(found, key=lambda box: box[:, 1].mean()):
        if not rows or box[:, 1].mean() > rows[-1][0][2:, 1].mean():
            rows.append([])
        rows[-1].append(box)
    return [box for row in rows for box in sorted(row, key=lambda box: box[0, 0])]


def straightened(picture: Any, box: Any) -> Any:
    width, height = (max(round(float(np.linalg.norm(box[i] - box[0]))), 1) for i in (1, 3))
    target = np.array([[0, 0], [width, 0], [width, height], [0, height]], np.float32)
    mapping = cv2.getPerspectiveTransform(box.astype(np.float32), target)
    line = cv2.warpPerspective(picture, mapping, (width, height), borderMode=cv2.BORDER_REPLICATE)
    length = min(max(LINE_HEIGHT * width // height, LINE_HEIGHT // 3), LONGEST_LINE)
    fitted = cv2.resize(line, (length, LINE_HEIGHT), interpolation=cv2.INTER_AREA)
    return (fitted.astype(np.float32) / 127.5 - 1).transpose(2, 0, 1)[None]


class TritonPythonModel:
    def execute(self, requests: list[pb.InferenceRequest]) -> None:
        for request in requests:
            picture, heat = (tensor.as_numpy() for tensor in request.inputs())
            scale = np.divide(picture.shape[1::-1], heat.shape[:1:-1])
            sender = request.get_response_sender()
            for box in in_reading_order([box * scale for box in boxes(heat[0, 0])]):
                sender.send(pb.InferenceResponse([pb.Tensor("line", straightened(picture, box))]))
            sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)

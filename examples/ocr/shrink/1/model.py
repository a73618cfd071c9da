"""Fits a picture to the detector, which takes sides that are multiples of 32."""

from typing import Any

import cv2
import numpy as np
import triton_python_backend_utils as pb

LONGEST_SIDE = 1280


def page(picture: Any) -> Any:
    scale = min(1, LONGEST_SIDE / max(picture.shape[:2]))
    height, width = (32 * max(round(side * scale / 32), 1) for side in picture.shape[:2])
    fitted = cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA)
    return (fitted.astype(np.float32) / 127.5 - 1).transpose(2, 0, 1)[None]


class TritonPythonModel:
    def execute(self, requests: list[pb.InferenceRequest]) -> list[pb.InferenceResponse]:
        pages = (page(request.inputs()[0].as_numpy()) for request in requests)
        return [pb.InferenceResponse([pb.Tensor("page", each)]) for each in pages]

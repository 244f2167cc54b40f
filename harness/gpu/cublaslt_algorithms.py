"""Looks inside cuBLASLt's algorithms, and lists the ones that its heuristic does not offer."""

import ctypes
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from nvmath.bindings import cublasLt as lt  # noqa: N813

from harness.gpu.cublaslt import DATA_TYPES, WORKSPACE_BYTES, Algorithm, Matmul

_MOST_IDS = 256
_SPLITS = (1, 2, 4, 8, 16)
_CLUSTERS = ("SHAPE_AUTO", "SHAPE_1x1x1", "SHAPE_2x1x1", "SHAPE_1x2x1")


@dataclass(frozen=True)
class Description:
    id: int
    tile: str  # in our terms, M by N
    splits: int


def describe(algorithm: Algorithm) -> Description:
    opaque = _opaque(algorithm.opaque)
    number, tile, splits = (_setting(opaque, name) for name in ("ID", "TILE_ID", "SPLITK_NUM"))
    names = {member.value: member.name.removeprefix("TILE_") for member in lt.MatmulTile}
    sides = names.get(tile, "").split("x")
    return Description(number, "x".join(reversed(sides)) if len(sides) == 2 else "own", splits)


def every_algorithm(matmul: Matmul) -> Iterator[Algorithm]:
    """Each id with each of its tiles, stages, splits and clusters that cuBLASLt accepts."""
    types = (matmul.compute_type, DATA_TYPES["fp32"], *matmul.data_types)
    result = np.zeros(1, lt.matmul_heuristic_result_dtype)
    for number in lt.matmul_algo_get_ids(matmul.handle, *types, _MOST_IDS):
        opaque = _opaque(bytes(64))
        try:
            lt.matmul_algo_init(matmul.handle, *types, number, ctypes.addressof(opaque))
        except lt.cuBLASLtError:
            continue
        for settings in _settings_of(opaque):
            try:
                for name, value in settings.items():
                    _set(opaque, name, value)
                places = (ctypes.addressof(opaque), result.ctypes.data)
                lt.matmul_algo_check(matmul.handle, matmul.description, *matmul.layouts, *places)
            except lt.cuBLASLtError:  # asking is the only way to learn which combinations exist
                continue
            workspace, waves = int(result[0]["workspace_size"]), float(result[0]["waves_count"])
            if workspace <= WORKSPACE_BYTES:
                yield Algorithm(bytes(opaque), workspace, waves)


def _settings_of(opaque: Any) -> Iterator[dict[str, int]]:
    tiles, stages = _capability(opaque, "TILE_IDS"), _capability(opaque, "STAGES_IDS")
    splits = _SPLITS if _capability(opaque, "SPLITK_SUPPORT") != [0] else (1,)
    for tile, stage, split, cluster in product(tiles, stages, splits, _CLUSTERS):
        scheme = lt.ReductionScheme.COMPUTE_TYPE if split > 1 else lt.ReductionScheme.NONE
        yield {
            "TILE_ID": tile,
            "STAGES_ID": stage,
            "SPLITK_NUM": split,
            "REDUCTION_SCHEME": scheme,
            "CLUSTER_SHAPE_ID": lt.ClusterShape[cluster],
        }


def _opaque(data: bytes) -> Any:
    return (ctypes.c_uint64 * 8).from_buffer_copy(data)


def _cell(name: str) -> tuple[Any, Any]:
    attribute = lt.MatmulAlgoConfigAttribute[name]
    return attribute, np.zeros(1, lt.get_matmul_algo_config_attribute_dtype(attribute))


def _setting(opaque: Any, name: str) -> int:
    (attribute, cell), written = _cell(name), ctypes.c_size_t()
    place = (cell.ctypes.data, cell.nbytes, ctypes.addressof(written))
    lt.matmul_algo_config_get_attribute(ctypes.addressof(opaque), attribute, *place)
    return int(cell[0])


def _set(opaque: Any, name: str, value: int) -> None:
    attribute, cell = _cell(name)
    cell[0] = value
    place = (cell.ctypes.data, cell.nbytes)
    lt.matmul_algo_config_set_attribute(ctypes.addressof(opaque), attribute, *place)


def _capability(opaque: Any, name: str) -> list[int]:
    """An empty list reads as [0], which is each setting's "undefined"."""
    attribute, size = lt.MatmulAlgoCapAttribute[name], ctypes.c_size_t()
    address = ctypes.addressof(opaque)
    lt.matmul_algo_cap_get_attribute(address, attribute, 0, 0, ctypes.addressof(size))
    values = np.zeros(max(1, size.value // 4), np.uint32)
    if size.value:
        place = (values.ctypes.data, size.value, ctypes.addressof(size))
        lt.matmul_algo_cap_get_attribute(address, attribute, *place)
    return values.tolist()

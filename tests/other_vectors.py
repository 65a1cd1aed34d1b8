"""Files of vectors, written as other tools write them."""

import gguf
import numpy as np


def control_vector(path, directions, hint="llama", architecture="controlvector", **strings):
    """Writes {N: direction} with the calls that repeng makes. A key may be a tensor's own name."""
    writer = gguf.GGUFWriter(path, architecture)
    if hint is not None:
        writer.add_string("controlvector.model_hint", hint)
    writer.add_uint32("controlvector.layer_count", len(directions))
    for key, value in strings.items():
        writer.add_string(f"sentspace.{key}", value)
    for key, direction in directions.items():
        writer.add_tensor(key if isinstance(key, str) else f"direction.{key}", direction)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def normal(*shape, seed=0):
    return np.random.RandomState(seed).standard_normal(shape).astype(np.float32)

"""The few C functions that kernels call, from the libzmq that pyzmq has loaded.

pyzmq owns every context and socket. Only the per-message calls are made from here: through pyzmq
each costs a microsecond and gives up the GIL, and would leave the slot loop waiting on any other
thread once for every packet.
"""

import ctypes
from typing import Any

import llvmlite.binding
import zmq
from numba import types
from zmq.backend.cython import _zmq

DONTWAIT = int(zmq.DONTWAIT)
SNDMORE = int(zmq.SNDMORE)
MESSAGE_WORDS = 8  # zmq_msg_t: 64 opaque bytes, aligned for a pointer

# Symbols are looked up in the extension and in everything that it links to.
_library = ctypes.CDLL(_zmq.__file__)
_address, _size, _int = types.intp, types.intp, types.intc


def _declare(name: str, signature: Any) -> Any:
    """Bind by name, not by address, so that a kernel which calls it can be cached."""
    pointer = ctypes.cast(getattr(_library, name), ctypes.c_void_p)
    llvmlite.binding.add_symbol(f"csac_{name}", pointer.value)
    return types.ExternalFunction(f"csac_{name}", signature)


errno = _declare("zmq_errno", _int())
send = _declare("zmq_send", _int(_address, _address, _size, _int))
msg_init = _declare("zmq_msg_init", _int(_address))
msg_init_size = _declare("zmq_msg_init_size", _int(_address, _size))
msg_close = _declare("zmq_msg_close", _int(_address))
msg_recv = _declare("zmq_msg_recv", _int(_address, _address, _int))
msg_send = _declare("zmq_msg_send", _int(_address, _address, _int))
msg_data = _declare("zmq_msg_data", types.CPointer(types.uint8)(_address))
msg_size = _declare("zmq_msg_size", _size(_address))
msg_more = _declare("zmq_msg_more", _int(_address))

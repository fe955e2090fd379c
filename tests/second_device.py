"""A simulated GPU, called cpu:1, that is as strict as a real one.

Its tensors are ordinary ones whose memory we have marked. An operation that mixes them with the
host's fails, and so does handing one to NumPy. `waits` lists each time that the host would have had
to wait: for a value, for a size that depends on values, or for a copy.
"""

import sys
import traceback
import weakref
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

DEVICE, HOST = torch.device("cpu", 1), torch.device("cpu")
aten = torch.ops.aten
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
READING = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.bincount, aten.equal}
READING |= {aten._unique2, aten.unique_dim, aten.unique_consecutive}
places = weakref.WeakKeyDictionary()  # True on the device, and None if torch made it for itself
waits = []


def wait():
    waits.append("".join(traceback.format_stack(limit=6)[:-2]))


def place(tensor):
    return places.get(tensor.untyped_storage(), False)


def marked(result, where):
    for tensor in tree_leaves(result):
        if isinstance(tensor, Tensor):
            places[tensor.untyped_storage()] = where
    return result


class Operations(TorchDispatchMode):
    """Results lie where their inputs do."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kind, given = function.overloadpacket, tree_leaves((args, kwargs))
        tensors = [x for x in given if isinstance(x, Tensor)]
        here = any(map(place, tensors))
        strangers = [x for x in tensors if x.ndim and place(x) is False]
        if here and strangers:
            if kind is aten.copy_ or (kind in INDEXING and place(args[0])):
                wait()
            else:
                raise RuntimeError(f"{function} got tensors on two devices.")
        masked = kind in INDEXING and any(x.dtype == torch.bool for x in tensors[1:])
        if here and (kind in READING or masked):
            wait()
        if here and kind is aten.avg_pool2d_backward and any(args[4]):
            raise RuntimeError("With channels last, this gradient is wrong (pytorch#188344).")
        result = function(*args, **kwargs or {})
        if function._schema.is_mutable or function.is_view:
            return result
        return marked(result, here or (False if strangers else None))


def named_device(args, kwargs):
    for each in (*args, kwargs.get("device")):
        if isinstance(each, Tensor):
            return DEVICE if place(each) else HOST
        if isinstance(each, torch.device | str):
            return torch.device(each)
    return None


def on_host(args):
    return tree_map(lambda x: HOST if isinstance(x, torch.device) else x, args)


class Functions(TorchFunctionMode):
    """Says where tensors are, and makes and moves them."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, first = kwargs or {}, args[0] if args else None
        here = isinstance(first, Tensor) and not first.is_meta and place(first)
        if here and function == Tensor.device.__get__:
            return DEVICE
        if here and function == Tensor.is_cpu.__get__:
            return False
        if here and function in (Tensor.numpy, Tensor.__array__) and not kwargs.get("force"):
            raise TypeError("Can't convert a tensor on the device to NumPy.")
        if here and function is Tensor.tolist:
            wait()
        if here and function is Tensor.__deepcopy__:
            return marked(function(*args), True)
        clipping = (
            "clip_grad" in sys._getframe(1).f_code.co_filename
        )  # C++ gives it the real device
        if function in (Tensor.to, Tensor.cpu) and not clipping:
            goal = HOST if function is Tensor.cpu else named_device(args[1:], kwargs)
            result = function(*on_host(args), **on_host(kwargs))
            if goal is None or bool(here) == (goal == DEVICE):
                return result
            if not kwargs.get("non_blocking"):
                wait()
            return marked(result.clone(), goal == DEVICE)
        making = not any(isinstance(x, Tensor) for x in tree_leaves((args, kwargs)))
        if not (making or kwargs.get("device")) or kwargs.get("device") == "meta":
            return function(*args, **kwargs)
        result = function(*args, **on_host(kwargs))
        if not isinstance(result, Tensor):
            return result
        if (
            function in (torch.tensor, torch.as_tensor)
            and kwargs.get("device") == DEVICE
            and not here
        ):
            wait()
            result = result.clone()
        return marked(result, kwargs.get("device") == DEVICE)


@contextmanager
def simulated():
    with Functions(), Operations():
        yield

"""The part of the package's own names that `treadle` imports at their first use."""

from treadle import config as config
from treadle import debug as debug
from treadle import distributed as distributed
from treadle import dlpack as dlpack
from treadle import flatten_util as flatten_util
from treadle import lax as lax
from treadle import llm as llm
from treadle import nn as nn
from treadle import numpy as numpy
from treadle import ops as ops
from treadle import optim as optim
from treadle import random as random
from treadle import scipy as scipy
from treadle import signal as signal
from treadle import tree as tree
from treadle import tree_util as tree_util
from treadle import typing as typing
from treadle._array import Array as Array
from treadle._checkpoints import checkpoint_notes as checkpoint_notes
from treadle._checkpoints import load_checkpoint as load_checkpoint
from treadle._checkpoints import save_checkpoint as save_checkpoint
from treadle._custom import custom_jvp as custom_jvp
from treadle._custom import custom_vjp as custom_vjp
from treadle._derivatives import checkpoint as checkpoint
from treadle._derivatives import grad as grad
from treadle._derivatives import hessian as hessian
from treadle._derivatives import jacfwd as jacfwd
from treadle._derivatives import jacrev as jacrev
from treadle._derivatives import jvp as jvp
from treadle._derivatives import linearize as linearize
from treadle._derivatives import value_and_grad as value_and_grad
from treadle._derivatives import vjp as vjp
from treadle._devices import block_until_ready as block_until_ready
from treadle._devices import default_backend as default_backend
from treadle._devices import default_device as default_device
from treadle._devices import device_get as device_get
from treadle._devices import device_put as device_put
from treadle._devices import devices as devices
from treadle._jit import jit as jit
from treadle._model import ModelFunction as ModelFunction
from treadle._transforms import ShapeDtypeStruct as ShapeDtypeStruct
from treadle._transforms import eval_shape as eval_shape
from treadle._transforms import pure_callback as pure_callback
from treadle._transforms import vmap as vmap

jacobian = jacrev
remat = checkpoint

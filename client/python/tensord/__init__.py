"""The client of tensord, a daemon that runs tensor ops and training for many clients.

import tensord

with tensord.connect() as td:
    x = td.tensor([[1.0, 2.0], [3.0, 4.0]])
    print(td.ops.relu(x @ x - 10).numpy())
"""

from . import transforms
from .adapters import LoRA, Part, Reparameterization, Weight, WeightNorm
from .admin import Admin, Evicted, TokenInfo
from .arrays import Packed
from .client import Client, connect, local
from .datasets import Dataset
from .errors import Error
from .graphs import Graph
from .jobs import Job, Jobs, Loaded, Status
from .named import NamedSet, NamedSets, SetSummary
from .objective import Hooks, Objective
from .profiles import Profile
from .program import Program
from .tensor import Tensor
from .usage import Usage

__version__ = "1.0.0"

__all__ = [
    "Admin",
    "Client",
    "Dataset",
    "Error",
    "Evicted",
    "Graph",
    "Hooks",
    "Job",
    "Jobs",
    "LoRA",
    "Loaded",
    "NamedSet",
    "NamedSets",
    "Objective",
    "Packed",
    "Part",
    "Profile",
    "Program",
    "Reparameterization",
    "SetSummary",
    "Status",
    "Tensor",
    "TokenInfo",
    "Usage",
    "Weight",
    "WeightNorm",
    "connect",
    "local",
    "transforms",
]

"""These tests spend nearly all of their time compiling, so XLA is told to hurry."""

import os
from importlib.metadata import version
from importlib.util import find_spec

os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
# Its older emitters take half as long. XLA aborts on a flag that it does not know.
if find_spec("jaxlib") and version("jaxlib").startswith("0.10."):
    os.environ["XLA_FLAGS"] = os.getenv("XLA_FLAGS", "") + " --xla_cpu_use_fusion_emitters=false"

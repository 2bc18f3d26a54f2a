"""Makes `import tensorrt` give `tenon.tensorrt`. Only `tenon env` puts this folder on the path."""

import importlib
import importlib.util
import sys
from pathlib import Path


def _import_own_package() -> None:
    """For an interpreter other than the one that Tenon was installed into."""
    spec = importlib.util.spec_from_file_location(
        "tenon", Path(__file__).parents[2] / "__init__.py"
    )
    if spec is None or spec.loader is None:
        raise ImportError(f"Tenon's Python package is missing from around {__file__}")
    sys.modules["tenon"] = package = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(package)
    except BaseException:
        del sys.modules["tenon"]
        raise


if "tenon" not in sys.modules and importlib.util.find_spec("tenon") is None:
    _import_own_package()
sys.modules[__name__] = importlib.import_module("tenon.tensorrt")

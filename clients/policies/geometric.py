"""The import of torch-geometric, whose release 2.8.1 calls the removed `torch.jit.script`."""

import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

PACKAGE_NAME, COMPILER_NAME = "torch_geometric", "torch._dynamo"


class _PatchingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        from unittest.mock import patch

        import torch

        # It imports the compiler, at 130 MB and 2 s, for one isinstance check. torch imports the
        # real module when that check reads `torch._dynamo`.
        placeholder = ModuleType(COMPILER_NAME)
        sys.modules.setdefault(COMPILER_NAME, placeholder)
        try:
            with patch.object(torch.jit, "script", lambda function: function, create=True):
                super().exec_module(module)
        finally:
            if sys.modules.get(COMPILER_NAME) is placeholder:
                del sys.modules[COMPILER_NAME]


class _Finder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name) if name == PACKAGE_NAME else None
        if spec and spec.origin:
            spec.loader = _PatchingLoader(name, spec.origin)
        return spec


def install_import_hook() -> None:
    """Let any later `import torch_geometric` see an identity function as `torch.jit.script`."""
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)

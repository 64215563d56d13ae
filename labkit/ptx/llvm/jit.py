"""From LLVM IR to code that this process can call, with the object files cached on disk."""

import llvmlite.binding as llvm

from labkit import cache
from labkit.ptx.llvm.builder import Unit
from labkit.ptx.llvm.target import Target

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

# NVIDIA's compiler has already optimised the kernel. These few passes tidy what lowering added,
# in a fraction of the time that LLVM's standard pipeline takes.
_PASSES = ("always_inliner", "sroa", "instruction_combine", "simplify_cfg", "aggressive_dce")
_OPTIMISATION = 2


class Library:
    """The machine code of one module. Its addresses are valid while this object lives."""

    def __init__(self, unit: Unit, is_draft: bool = False) -> None:
        """A draft is compiled in a third of the time, and may run half as fast."""
        text, target = unit.text(), unit.target
        ingredients = text, target, llvm.llvm_version_info, _PASSES, _OPTIMISATION, is_draft
        machine_code = cache.remember("cpu", ingredients, lambda: _compile(text, target, is_draft))
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(unit.target))
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(machine_code))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        return int(self._engine.get_function_address(name))


def _machine(target: Target, is_draft: bool = False) -> llvm.TargetMachine:
    return llvm.Target.from_default_triple().create_target_machine(
        cpu=target.cpu, features=target.features, opt=0 if is_draft else _OPTIMISATION, jit=True
    )


def _compile(text: str, target: Target, is_draft: bool = False) -> bytes:
    machine = _machine(target, is_draft)
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    for name in () if is_draft else _PASSES:
        getattr(passes, f"add_{name}_pass")()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return bytes(machine.emit_object(module))

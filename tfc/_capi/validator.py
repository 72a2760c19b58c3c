"""Making it safe to load an op library beside other threads.

While a library loads, the next thread to look up an op also validates every kernel. That looks up
ops in turn, so a second library starts a validation within the first, which frees the list that
both are reading (2.22) or takes its lock again (2.8). No lock of tfc's could prevent it without
waiting for runs that may never end, since TensorFlow's own threads look up ops too.

A load with no other thread about validates nothing, so nothing is lost by going without.
"""

from tfc._capi import loader, lookup

_REGISTRY = "_ZN10tensorflow10OpRegistry6GlobalEv"
_VALIDATES_KERNELS = "_ZN10tensorflow27ValidateKernelRegistrationsERKNS_19OpRegistryInterfaceE"
_VALIDATES_NOTHING = "_ZN10tensorflow16DefaultValidatorERKNS_19OpRegistryInterfaceE"
_MOST_WORDS = 32  # The registry has from 17 to 22, and its validator is among the last.


def stop_validating_kernels() -> None:
    """Give the registry of ops back the validator that it starts with, for good.

    Its setter is inline C++, so this finds the one function's address there, and writes the other.
    """
    if not (framework := loader.loaded(lookup.FRAMEWORK)):
        return
    registry = loader.function(framework, _REGISTRY, "void **(*)(void)")
    old = loader.function(framework, _VALIDATES_KERNELS, "void *")
    new = loader.function(framework, _VALIDATES_NOTHING, "void *")
    if registry and old and new:
        words = registry()
        for place in range(_MOST_WORDS):
            if words[place] in (old, new):
                words[place] = new
                return

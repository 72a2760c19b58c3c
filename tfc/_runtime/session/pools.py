"""Working around the thread pools, which the first session of a process sizes for all."""

import inspect
import os
import warnings

from tfc._capi import gpus, threads
from tfc._capi.graph import RawGraph
from tfc._capi.session import RawSession
from tfc._formats import protos
from tfc._runtime.session.config import Config, check_timeouts_work, is_inline


def prepare_pools(config: Config) -> None:
    """Call this before making a session."""
    message = protos.parse("ConfigProto", config.to_proto())
    if message.operation_timeout_in_ms:
        check_timeouts_work(config)
    wanted = message.intra_op_parallelism_threads
    fixed = threads.note_start(wanted).intra_op_threads
    has_own_pool = os.environ.get("TF_OVERRIDE_GLOBAL_THREADPOOL", "").lower() in ("1", "true")
    if has_own_pool and not wanted:
        threads.default_intra_op()  # Refuses a count that would abort.
    if wanted not in (0, fixed) and not has_own_pool:
        warn_caller(
            f"intra_op_threads={wanted} cannot take effect: the first session or eager op of this "
            f"process fixed the pool at {fixed or 'one per core'}. Set it there, or start Python "
            "with TF_OVERRIDE_GLOBAL_THREADPOOL=1 to give each session its own pool."
        )
    if too_late := gpus.note_session(message, config.gpu_memory_growth):
        warn_caller(too_late)
    if is_inline(config):
        # If it were the one to start the shared pool, later sessions would get a single thread.
        message.inter_op_parallelism_threads = 0
        RawSession.of_graph(RawGraph(), protos.serialize(message)).close()
    gpus.warn_if_on_cpu(message)


def warn_caller(text: str) -> None:
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("tfc."):
        frame, level = frame.f_back, level + 1
    warnings.warn(text, RuntimeWarning, stacklevel=level)

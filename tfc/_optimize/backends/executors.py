"""Starts the ops on the calling thread. One op may still share its work among several."""

import dataclasses

from tfc._formats import protos
from tfc._optimize.backends import Backend
from tfc._runtime.session import Config


class Inline(Backend):
    """TensorFlow's usual executor, without its pool of threads."""

    role = "executor"
    can_be_stopped = False
    executor_type = ""

    def configured(self, config: Config) -> Config:
        message = protos.parse("ConfigProto", config.to_proto())
        message.ClearField("use_per_session_threads")
        message.ClearField("session_inter_op_thread_pool")
        if self.executor_type:
            message.experimental.executor_type = self.executor_type
        proto = protos.serialize(message)
        return dataclasses.replace(config, proto=proto, inline=True, inter_op_threads=None)


class SingleThreaded(Inline):
    """An executor that runs the ops in a fixed order, and refuses TF1's branches and loops."""

    executor_type = "SINGLE_THREADED_EXECUTOR"

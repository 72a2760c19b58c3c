"""A signature as the server calls it."""

import functools
import logging
from collections.abc import Mapping
from typing import Any

from tfc import Signature, errors
from tfc._data.selection import features_parsed_from
from tfc._formats import protos
from tfc._model.batching.calls import run_off_loop
from tfc._model.signature import runner_of
from tfc._runtime.signature import Results
from tfc._serving.settings import Settings
from tfc._serving.shapes import find_misfits, have_same_values, reshaped_inputs

log = logging.getLogger("tfc.serving")


class Endpoint:
    """`fast` is `signature`, or an optimised one that takes the same inputs."""

    def __init__(self, signature: Signature, fast: Signature, settings: Settings) -> None:
        # An inline run cannot be stopped, though its request still times out.
        self._timeout = None if settings.config.inline else settings.timeout
        self.runner = runner_of(signature)
        self._lenient = self.runner.with_timeout(self._timeout).without_shape_checks()
        self._alone = self._shared = fast.with_options(timeout=self._timeout)
        if settings.batch_size:
            try:
                self._shared = self._alone.with_batching(
                    max_batch_size=settings.batch_size,
                    max_delay=settings.max_delay,
                    max_queue=settings.max_queue,
                )
            except ValueError as reason:
                log.warning("each request gets a run of its own, since %s", reason)

    @functools.cached_property
    def only_input(self) -> str:
        return self.runner.only_input()

    @functools.cached_property
    def features(self) -> frozenset[str]:
        """The features that it parses from tf.Examples."""
        if not self.runner.parses_examples:
            return frozenset()
        graph_def = protos.parse("GraphDef", self.runner.graph.to_graph_def())
        tensors = (name for spec in self.runner.spec.inputs.values() for name in spec.tensor_names)
        return frozenset(key for name in tensors for key in features_parsed_from(graph_def, name))

    def call(self, inputs: Mapping[str, Any]) -> Results:
        run = self._lenient.run if find_misfits(self.runner, inputs) else self._alone
        return run(inputs)

    async def call_async(self, inputs: Mapping[str, Any]) -> Results:
        if not (misfits := find_misfits(self.runner, inputs)):
            return await self._shared.call_async(inputs)
        # Such a request joins no other, since broadcasting might mix their rows.
        reshaped = reshaped_inputs(misfits, inputs)
        try:
            intended = await run_off_loop(self._lenient, {**inputs, **reshaped})
            if not reshaped or self.runner.has_effects:
                return intended
            # Clients expect the shapes of a run on the inputs as they came.
            results = await run_off_loop(self._lenient, inputs)
        except errors.InvalidArgumentError as error:
            raise errors.InvalidArgumentError(f"{misfits[0]}: {error}") from None
        if not have_same_values(results, intended):
            raise ValueError(f"{misfits[0]}, which changes the result")
        return results

    def close(self) -> None:
        """An optimised signature has sessions of its own, which outlive its model."""
        runner_of(self._alone).core.close()

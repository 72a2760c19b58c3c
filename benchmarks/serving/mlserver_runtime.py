"""What MLServer runs, in its own environment: a SavedModel's default signature on `tensorflow`."""

import tensorflow as tf
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceRequest, InferenceResponse


class SavedModel(MLModel):
    async def load(self) -> bool:
        self._model = tf.saved_model.load(self.settings.parameters.uri)
        self._signature = self._model.signatures["serving_default"]
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        inputs = {item.name: tf.constant(NumpyCodec.decode_input(item)) for item in payload.inputs}
        results = self._signature(**inputs)
        names = [item.name for item in payload.outputs or ()] or results
        outputs = [NumpyCodec.encode_output(name, results[name].numpy()) for name in names]
        return InferenceResponse(model_name=self.name, outputs=outputs)

"""The floor under a gRPC call: grpcio methods that take a PredictRequest, and do nothing.

Its arguments are two ports: one for grpcio's threaded server, and one for its asyncio server.
"""

import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import uvloop

from tfc._formats import protos
from tfc._serving.protocols.messages import TF_SERVING

REQUEST, RESPONSE = (type(protos.new(f"{TF_SERVING}.Predict{x}")) for x in ("Request", "Response"))


def _handlers(predict: object) -> list[grpc.GenericRpcHandler]:
    method = grpc.unary_unary_rpc_method_handler(
        predict, REQUEST.FromString, RESPONSE.SerializeToString
    )
    service = f"{TF_SERVING}.PredictionService"
    return [grpc.method_handlers_generic_handler(service, {"Predict": method})]


async def main(threaded_port: str, asyncio_port: str) -> None:
    async def predict(request: object, context: object) -> object:
        return RESPONSE()

    threaded = grpc.server(ThreadPoolExecutor(), _handlers(lambda request, context: RESPONSE()))
    threaded.add_insecure_port(f"127.0.0.1:{threaded_port}")
    threaded.start()
    server = grpc.aio.server(handlers=_handlers(predict))
    server.add_insecure_port(f"127.0.0.1:{asyncio_port}")
    await server.start()
    await server.wait_for_termination()


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))

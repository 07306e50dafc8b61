"""A validator of your own, two ways. It certifies the predicates whose words are all in the observation.

As a plug-in, install `WordValidator` under the entry point group `waystate.operators`, as `validator.words`.
As a plain gRPC server, which could be in any language:

    python deploy/examples/own_validator.py 127.0.0.1:50051 &
    waystate serve validator --variant words --target 127.0.0.1:50051 --server nats://127.0.0.1:4222
"""

import itertools
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc

from waystate import Operator
from waystate.v1.operators_pb2 import ValidateRequest, ValidateResponse


def verdict(request: ValidateRequest, _context: object = None) -> ValidateResponse:
    def words(text: str) -> set[str]:
        return set(re.findall(r"\w+", text.casefold()))

    held = itertools.takewhile(lambda target: words(target) <= words(request.observation), request.targets)
    return ValidateResponse(k=len(list(held)))


class WordValidator(Operator):
    async def validate(self, request: ValidateRequest) -> ValidateResponse:
        return verdict(request)


if __name__ == "__main__":
    method = grpc.unary_unary_rpc_method_handler(
        verdict, ValidateRequest.FromString, ValidateResponse.SerializeToString
    )
    service = grpc.method_handlers_generic_handler("waystate.v1.ValidatorService", {"Validate": method})
    server = grpc.server(ThreadPoolExecutor(), [service])
    server.add_insecure_port(sys.argv[1])
    server.start()
    server.wait_for_termination()

"""The answers to requests under ``/v1``, from the models that are served."""

import asyncio
import contextlib
import json
import re
import time
from collections.abc import AsyncIterator, Mapping
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from tfc import errors
from tfc._serving.admission import Admission, Load
from tfc._serving.endpoint import log
from tfc._serving.failures import UNEXPECTED, failure_of
from tfc._serving.methods import read_question
from tfc._serving.metrics import Metrics
from tfc._serving.settings import Settings
from tfc._serving.versions import ServedModel, Status

_MODEL = r"models/(?P<name>[^/:]+)(?:/versions/(?P<version>[0-9]{1,19})|/labels/(?P<label>[^/:]+))?"
_PATHS = {
    "GET": re.compile(rf"{_MODEL}(?:/(?P<method>metadata))?", re.IGNORECASE | re.ASCII),
    "POST": re.compile(rf"{_MODEL}:(?P<method>predict|classify|regress)", re.IGNORECASE | re.ASCII),
}
_USAGE = (
    "the routes are GET /v1/models/NAME, with or without /metadata, "
    "and POST /v1/models/NAME:predict, :classify or :regress"
)
JSON = "application/json"


def json_response(content: object, status: int = 200) -> Response:
    return Response(json.dumps(content) + "\n", status, media_type=JSON)


class Service:
    def __init__(self, models: Mapping[str, ServedModel], settings: Settings) -> None:
        self.models, self._settings = models, settings
        self._loads = {name: Load() for name in models}
        self.metrics = Metrics(models, self._loads)
        self._watchers: list[asyncio.Task[None]] = []

    def start(self) -> None:
        """Each request calls this too, as a mounted application is not told of its lifespan."""
        if not self._watchers or self._watchers[0].done():
            self._watchers = [asyncio.create_task(model.watch()) for model in self.models.values()]

    @contextlib.asynccontextmanager
    async def lifespan(self, app: object) -> AsyncIterator[None]:
        self.start()
        try:
            yield
        finally:
            for watcher in self._watchers:
                watcher.cancel()
            await asyncio.wait(self._watchers)

    async def respond(self, request: Request) -> Response:
        self.start()
        began, model, method = time.perf_counter(), None, "unknown"
        try:
            pattern = _PATHS.get(request.method)
            if not (path := pattern and pattern.fullmatch(request.path_params["path"])):
                raise HTTPException(400, f"malformed request: {_USAGE}")
            method = (path["method"] or "status").lower()
            if not (model := self.models.get(path["name"])):
                raise errors.NotFoundError(f"there is no model {path['name']!r}")
            response = await self._answer(request, model, _version_number(model, path), method)
        except Exception as error:
            response = self._refusal(error, model)
        seconds = time.perf_counter() - began
        self.metrics.record(model.name if model else "", method, response.status_code, seconds)
        return response

    async def _answer(
        self, request: Request, model: ServedModel, number: int | None, method: str
    ) -> Response:
        if method == "status":
            async with asyncio.timeout(self._settings.timeout):
                await model.until_listed()
            return json_response({"model_version_status": _statuses(model, number)})
        with Admission(self._loads[model.name], self._settings) as admission:
            async with asyncio.timeout(self._settings.timeout):
                await model.has_looked.wait()
                if method == "metadata":
                    return json_response(model.version(number).metadata(model.name))
                body = await admission.read_body(request)
                with model.version(number) as version:
                    question = read_question(method, body, version.endpoint, self._settings)
                    del body
                    with version.with_own_assets(question.endpoint):
                        results = await question.endpoint.call_async(question.inputs)
            return Response(question.write_answer(results), media_type=JSON)

    def _refusal(self, error: Exception, model: ServedModel | None) -> Response:
        match error:
            case HTTPException():
                return json_response({"error": error.detail}, error.status_code)
            case ClientDisconnect():
                error = errors.CancelledError("the client left")
            case TimeoutError() | errors.DeadlineExceededError():
                limit = f"{self._settings.timeout:g} s"
                error = errors.DeadlineExceededError(f"the request took over the limit of {limit}")
        failure = failure_of(error, model.folders if model else ())
        if failure is UNEXPECTED:
            log.error("a request failed", exc_info=error)
        return json_response({"error": failure.message}, failure.status)


def _version_number(model: ServedModel, path: re.Match[str]) -> int | None:
    if (label := path["label"]) is None:
        return int(path["version"]) if path["version"] else None
    if label not in model.labels:
        raise ValueError(f"the model {model.name!r} has no label {label!r}")
    return model.labels[label]


def _statuses(model: ServedModel, number: int | None) -> list[dict[str, Any]]:
    if found := [status for status in model.statuses() if number in (None, status.number)]:
        return list(map(_status_json, found))
    which = "versions" if number is None else f"version {number}"
    raise errors.NotFoundError(f"the model {model.name!r} has no {which}")


def _status_json(status: Status) -> dict[str, Any]:
    code, _, message = status.failure or ("OK", None, "")
    outcome = {"error_code": code, "error_message": message}
    return {"version": str(status.number), "state": status.state, "status": outcome}

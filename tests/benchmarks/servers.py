"""Our model service and its peers, each started with an empty cache, and asked in its own best way."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import aiohttp
import psutil
from huggingface_hub import snapshot_download
from replaying import YES_OR_NO

from waystate.model.keys import Keys
from waystate.serving.service import spare_port
from waystate.system import processes
from waystate.system.home import home

LLAMA_CPP = Path(__file__).parents[2] / ".tools" / "llama.cpp"
OPENVINO = LLAMA_CPP.with_name("openvino")
THREADS = psutil.cpu_count(logical=False)
SLOTS = 8
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
"""Our server asks for huge pages by itself. This gives them to a peer too."""


class Ours:
    def __init__(self, model, url, http):
        self._model, self._url, self._http = model, url, http
        self._headers = {"Authorization": f"Bearer {Keys(None).of(url).secret}"}

    @classmethod
    @contextlib.asynccontextmanager
    async def started(cls, model, dtype):
        async with (
            cls._serving(model, dtype) as url,
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(3600), raise_for_status=True) as http,
        ):
            server = cls(model, url, http)
            await server.say("Warm up.", max_tokens=2)
            yield server

    @classmethod
    def _serving(cls, model, dtype):
        flags = ["model", f"--model={model}", f"--dtype={dtype}", f"--threads={THREADS}"]
        return processes.tied_service(flags, home() / "logs" / "benchmark-model.log")

    async def say(self, text, question="Go on.", **options):
        return await self._post(
            [{"role": "system", "content": text}, {"role": "user", "content": question}], options
        )

    async def replay(self, call, choices, **options):
        """Free text is held to its recorded length, so that no server is given more to write than another."""
        limits = self._among(choices) if choices else {"max_tokens": call.completion_tokens}
        odds = {"logprobs": True, "top_logprobs": 5} if tuple(choices) == YES_OR_NO else {}
        messages = [{"role": message.role, "content": message.content} for message in call.messages]
        return await self._post(messages, limits | odds | options)

    def _among(self, choices):
        return {"structured_outputs": {"choice": list(choices)}}

    async def _post(self, messages, options):
        body = {"model": self._model, "messages": messages, "temperature": 0, "seed": 0} | options
        async with self._http.post(
            f"{self._url}/chat/completions", json=body, headers=self._headers
        ) as reply:
            return (await reply.json())["usage"]


class _Peer(Ours):
    def _among(self, choices):
        if tuple(choices) == YES_OR_NO:  # A verdict is read from the odds of the first token.
            return {"max_tokens": 1}
        return {"grammar": f"root ::= {' | '.join(json.dumps(c, ensure_ascii=False) for c in choices)}"}

    @classmethod
    @contextlib.asynccontextmanager
    async def _serving(cls, model, dtype):
        port, log = spare_port(), home() / "logs" / f"{cls.__name__}.log"
        command = [str(part) for part in cls._command(model, dtype, port)]
        with processes.launch(command, log, HUGE_PAGES | {"PYTHONPATH": ""}) as process:
            try:
                async with asyncio.timeout(600), aiohttp.ClientSession(raise_for_status=True) as http:
                    while process.poll() is None:
                        with contextlib.suppress(aiohttp.ClientError):
                            await http.get(f"http://127.0.0.1:{port}/health")
                            break
                        await asyncio.sleep(0.5)
                    else:
                        sys.exit(f"{cls.__name__} did not start; see {log}")
                yield f"http://127.0.0.1:{port}/v1"
            finally:
                process.kill()


class LlamaCpp(_Peer):
    FLAGS = ()

    @classmethod
    def _command(cls, model, dtype, port):
        kind = {"int8": "q8_0", "bfloat16": "bf16", "float32": "f32"}[dtype]
        if not (path := LLAMA_CPP / f"{model.replace('/', '--')}.{kind}.gguf").exists():
            files = ["*.json", "*.txt", "*.jinja", "model*.safetensors"]
            draft, converter = path.with_suffix(".new"), LLAMA_CPP / "convert_hf_to_gguf.py"
            folder = snapshot_download(model, allow_patterns=files)
            subprocess.run(
                [sys.executable, converter, folder, "--outtype", kind, "--outfile", draft], check=True
            )
            draft.replace(path)
        return [
            os.environ.get("LLAMA_SERVER") or LLAMA_CPP / "build" / "bin" / "llama-server",
            *("--model", path, "--port", port, "--threads", THREADS, "--load-mode", "none"),
            *("--parallel", SLOTS, "--ctx-size", 2560 * SLOTS, "--cache-prompt", "--jinja", *cls.FLAGS),
        ]


class LlamaCppGuessing(LlamaCpp):
    FLAGS = ("--spec-type", "ngram-simple")


class OpenVino(_Peer):
    FLAGS = ()

    @classmethod
    def _command(cls, model, dtype, port):
        if not (folder := OPENVINO / model.replace("/", "--")).exists():
            draft, task = folder.with_name("draft"), "text-generation-with-past"
            export = ["export", "openvino", "--model", model, "--task", task, "--weight-format", dtype, draft]
            subprocess.run([OPENVINO / "bin" / "optimum-cli", *export], check=True, stdout=sys.stderr)
            draft.replace(folder)
        server = Path(__file__).with_name("openvino_server.py")
        return [OPENVINO / "bin" / "python", server, folder, port, THREADS, *cls.FLAGS]


class OpenVinoGuessing(OpenVino):
    FLAGS = ("guessing",)

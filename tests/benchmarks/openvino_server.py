"""OpenVINO GenAI's batching pipeline behind as much of the chat API as `servers.py` uses.

.tools/openvino/bin/python tests/benchmarks/openvino_server.py FOLDER PORT THREADS [guessing]
"""

import asyncio
import itertools
import sys

import openvino_genai as genai
import transformers
from aiohttp import web

GUESSES = {"num_assistant_tokens": 5, "max_ngram_size": 3}  # As in its makers' sample.


def application(folder, threads, guessing):
    scheduling = genai.SchedulerConfig()
    scheduling.enable_prefix_caching, scheduling.cache_size = True, 2
    properties = {"INFERENCE_NUM_THREADS": threads} | ({"prompt_lookup": True} if guessing else {})
    pipeline = genai.ContinuousBatchingPipeline(folder, scheduling, "CPU", properties)
    tokenizer, numbers = transformers.AutoTokenizer.from_pretrained(folder), itertools.count()
    stepped = asyncio.Condition()

    async def chat(request):
        body = await request.json()
        config = pipeline.get_config()
        config.update_generation_config(
            max_new_tokens=body.get("max_tokens", 256),
            apply_chat_template=False,
            do_sample=False,
            repetition_penalty=1.0,
            **(GUESSES if guessing else {}),
        )
        if "grammar" in body:
            config.structured_output_config = genai.StructuredOutputConfig(grammar=body["grammar"])
        text = tokenizer.apply_chat_template(body["messages"], tokenize=False, add_generation_prompt=True)
        prompt = pipeline.get_tokenizer().encode(text, add_special_tokens=False).input_ids
        handle = pipeline.add_request(next(numbers), prompt, config)
        async with stepped:
            stepped.notify_all()
            await stepped.wait_for(lambda: handle.get_status() != genai.GenerationStatus.RUNNING)
        (reply,) = handle.read_all()
        usage = {"prompt_tokens": prompt.shape[1], "completion_tokens": len(reply.generated_ids)}
        return web.json_response({"usage": usage})

    async def step():
        while True:
            async with stepped:
                await stepped.wait_for(pipeline.has_non_finished_requests)
            for _ in range(8):  # Requests that have arrived meanwhile join this step.
                await asyncio.sleep(0)
            async with stepped:
                pipeline.step()
                stepped.notify_all()

    async def stepping(_):
        task = asyncio.create_task(step())
        yield
        task.cancel()

    async def health(_):
        return web.Response()

    app = web.Application()
    app.add_routes([web.get("/health", health), web.post("/v1/chat/completions", chat)])
    app.cleanup_ctx.append(stepping)
    return app


if __name__ == "__main__":
    folder, port, threads, *guessing = sys.argv[1:]
    web.run_app(application(folder, int(threads), bool(guessing)), host="127.0.0.1", port=int(port))

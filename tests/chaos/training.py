"""The training run of a chaos run. Its learner and its coordinator are killed, besides all that the episodes suffer."""

import asyncio
import itertools
from pathlib import Path

import transformers
from safetensors.torch import load_file

import waystate
from chaos.vandal import to_its_end
from harness.support import SMALL_MODEL, eventually
from waystate.bus.layout import TRAINING_STATES
from waystate.training.store import TrainingStore

WEIGHTS_APART = 2e-3
"""Rounding. One update more or less moves them by the learning rate, which is five times this."""
VERSIONS_BETWEEN_KILLS = 2


class Training:
    def __init__(self, cluster, updates):
        self.cluster, self.updates, self.model = cluster, updates, cluster.folder / "model"
        transformers.set_seed(0)
        sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "initializer_range": 0.1}
        heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16}
        config = transformers.AutoConfig.from_pretrained(SMALL_MODEL, **sizes, **heads)
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(self.model)
        transformers.AutoTokenizer.from_pretrained(SMALL_MODEL).save_pretrained(self.model)
        self.own_flags = [f"--model={self.model}", "--threads=1"]
        (server,) = cluster.serve("model", flags=[*self.own_flags, "--dtype=float32"])
        self.flags = [f"--base-url={server.address}"]
        """For the operators."""
        self.undisturbed = waystate.train(self.settings | {"model.base_url": server.address}).adapter
        cluster.serve("strategist", flags=self.flags)
        names = ("learner", "coordinator")
        self.services = dict(zip(names, cluster.serve(*names, flags=self.own_flags), strict=True))

    @property
    def settings(self):
        train = {"updates": self.updates, "tasks": 2, "strategies": 2, "rollouts": 4, "oversample": 1}
        train |= {"staleness": 0, "reward": {"judgment": 0}, "evaluation": {"episodes": 0}}
        train |= {"learner": {"learning_rate": 0.01, "dtype": "float32", "minibatches": 1}}
        train |= {"objective": "strata"}
        return {"env": "levers", "model.name": str(self.model), "strategy.max_tokens": 3, "train": train}

    async def under_blows(self, vandal):
        running = asyncio.create_task(
            asyncio.to_thread(waystate.train, self.settings, server=self.cluster.url)
        )

        async def begun():
            if running.done():
                running.result()
            return await anext(vandal.bus.keys(TRAINING_STATES, "*.entry"), None)

        store = TrainingStore(vandal.bus, (await eventually(begun, 300)).removesuffix(".entry"))
        turns = range(1, self.updates, VERSIONS_BETWEEN_KILLS)
        for number, name in zip(turns, itertools.cycle(self.services)):
            while not running.done() and not await store.version(number):
                await asyncio.sleep(0.1)
            await asyncio.sleep(vandal.chance.uniform(0, 2))  # Into some part of the next update.
            self.services[name].kill()
            vandal.blows[f"kill_{name}"] += 1
            self.services[name] = await to_its_end(vandal.revive, name, self.own_flags)
        ours, theirs = (
            load_file(Path(folder) / "adapter_model.safetensors")
            for folder in ((await running).adapter, self.undisturbed)
        )
        apart = max(float((ours[name] - theirs[name]).abs().max()) for name in theirs)
        groups = [group async for _, version in store.log() for group in version.groups]
        once = len(groups) == len(set(groups)) == 2 * self.updates and apart < WEIGHTS_APART
        return {"groups": len(groups), "weights_apart": apart, "each_group_once": once}

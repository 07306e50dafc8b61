"""The services of a chaos run, and the blows that are dealt to them and to NATS."""

import asyncio
import contextlib
import itertools
import random
import signal
import time
from collections import Counter
from urllib.parse import urlsplit

import nats.errors

from chaos.partitions import ThreeNodes, relay, stopped
from waystate.bus import routes
from waystate.bus.layout import BACKLOG, JOURNAL, LEASE_SECONDS, QUEUE, RUNS, SUMMARIES, WORKERS
from waystate.errors import BadInput

ROLES = ("proposer", "realizer", "validator", "replanner")
FREEZE_SECONDS = LEASE_SECONDS[QUEUE] + 2
OUTAGE_SECONDS = 20  # Long enough for an election, and for the clients of a node to give it up.


class Vandal:
    def __init__(self, cluster, bus, seed, flags=()):
        self.cluster, self.bus, self.chance = cluster, bus, random.Random(seed)
        self.blows = Counter()
        self.deaths, self.departures = {}, {}
        """When each runner was killed, or ended after SIGTERM, by its pid."""
        self.struck = set()
        """The pids of the services that it has ended."""
        self.link = relay(cluster, [urlsplit(url).port for url in cluster.url.split(",")])
        behind_link = ",".join(f"nats://127.0.0.1:{port}" for port in self.link.ports)
        wanted = [(name, flags) for name in (*ROLES, "prober", "realizer", "validator")]
        wanted += [("validator", ["--variant=twin"])]
        wanted += [("runner", ["--drain=0"]), ("runner", ["--drain=0", f"--server={behind_link}"])]
        self.replicas = [(name, own, self.revive(name, own)) for name, own in wanted]

    async def harass(self):
        """Runners and NATS are hit in turn, so that each resumption is from one death. The rest overlaps freely."""
        if isinstance(self.cluster, ThreeNodes):
            outages = [self.kill_leader, self.cut_off_leader]
        else:
            outages = [self.restart_nats] * 2
        turns = [self.kill_runner, self.freeze_runner, outages[0]]
        turns += [self.kill_runner, self.cut_off_runner, self.scale_down_runner, outages[1]]
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.in_turn(turns, 1))
            tasks.create_task(self.in_turn([self.kill_operator, self.freeze_operator], 2))
            tasks.create_task(self.in_turn([self.change_route], 2))

    async def in_turn(self, blows, pause):
        chance = random.Random(self.chance.random())
        for blow in itertools.cycle(blows):
            await asyncio.sleep(chance.uniform(0.5, 1.5) * pause)
            self.blows[blow.__name__] += 1
            await blow(chance)

    async def kill_runner(self, chance):
        index = self.pick(chance, runner=True)
        (process := self.replicas[index][2]).kill()
        self.struck.add(process.pid)
        self.deaths[process.pid] = time.time()
        await asyncio.gather(self.replace(index), asyncio.sleep(FREEZE_SECONDS))

    async def scale_down_runner(self, chance):
        index = self.pick(chance, runner=True)
        (process := self.replicas[index][2]).terminate()
        self.struck.add(process.pid)
        self.departures[process.pid] = time.time()
        assert await asyncio.to_thread(process.wait, 60) == 0
        await asyncio.gather(self.replace(index), asyncio.sleep(FREEZE_SECONDS))

    async def freeze_runner(self, chance):
        with stopped(self.replicas[self.pick(chance, runner=True)][2]):
            await asyncio.sleep(FREEZE_SECONDS)

    async def cut_off_runner(self, chance):
        """It goes on working, and all that it has sent meanwhile arrives afterwards."""
        with stopped(self.link):
            await asyncio.sleep(2 * FREEZE_SECONDS)

    async def kill_operator(self, chance):
        self.replicas[index := self.pick(chance, runner=False)][2].kill()
        await self.replace(index)

    async def freeze_operator(self, chance):
        with stopped(self.replicas[self.pick(chance, runner=False)][2]):
            await asyncio.sleep(FREEZE_SECONDS)

    async def restart_nats(self, chance):
        def restart(blow):
            self.cluster.stop_nats(blow)
            self.cluster.start_nats()

        await to_its_end(restart, chance.choice([signal.SIGKILL, signal.SIGTERM]))
        await self.healed()

    async def kill_leader(self, chance):
        self.cluster.nodes[name := await self.leader(chance)].kill()
        try:
            await asyncio.sleep(OUTAGE_SECONDS)
        finally:
            await to_its_end(self.cluster.start_node, name)
        await self.healed()

    async def cut_off_leader(self, chance):
        with self.cluster.cut_off(await self.leader(chance)):
            await asyncio.sleep(OUTAGE_SECONDS)
        await self.healed()

    async def change_route(self, chance):
        variant = chance.choice(["default", "twin"])
        edits = {
            "switch": lambda route: route.switched(variant),
            "canary": lambda route: route.with_canary(variant, 50),
            "shadow": lambda route: route.with_shadow(variant),
            "rollback": None,
        }
        with contextlib.suppress(BadInput):  # Its replica may be dead just now.
            await routes.change(
                self.bus, "validator", *chance.choice(list(edits.items())), now=chance.random() < 0.5
            )

    async def leader(self, chance):
        """Of the journal, of the queue, or of its leases."""
        return chance.choice((await self.healed())[:3]).leader

    async def healed(self):
        """Waits until what episodes need has been led and replicated for a while, and returns how it stands."""
        js, good = self.bus.js, 0
        async with asyncio.timeout(180):
            while good < 3:
                await asyncio.sleep(1)
                try:
                    found = [await js.stream_info(JOURNAL), await js.consumer_info(QUEUE, WORKERS)]
                    found += [
                        await js.stream_info(s) for s in (QUEUE, BACKLOG, f"KV_{RUNS}", f"KV_{SUMMARIES}")
                    ]
                except (nats.errors.Error, TimeoutError):
                    good = 0
                    continue
                groups = [each.cluster for each in found if self.bus.clustered]
                well = all(g and g.leader and all(is_well(peer) for peer in g.replicas) for g in groups)
                good = good + 1 if well else 0
        return groups

    async def replace(self, index):
        name, flags, process = self.replicas[index]
        self.struck.add(process.pid)
        self.replicas[index] = (name, flags, await to_its_end(self.revive, name, flags))

    def revive(self, name, flags):
        for _ in range(10):
            with contextlib.suppress(AssertionError):  # A service does not start while NATS is away.
                return self.cluster.serve(name, flags=flags)[0]
        raise AssertionError(f"the {name} does not start")

    def pick(self, chance, runner):
        for name, _, process in self.replicas:
            assert process.poll() is None or process.pid in self.struck, (
                f"a {name} crashed; see {process.log}"
            )
        return chance.choice(
            [n for n, (name, _, _) in enumerate(self.replicas) if (name == "runner") == runner]
        )


def is_well(peer):
    """Under load a peer is seldom `current`, since some write is always on its way."""
    return not peer.offline and peer.active < 2e9 and (peer.lag or 0) < 200


async def to_its_end(function, *arguments):
    """Even if the run ends meanwhile, since its journal is yet to be read and its queue to be emptied."""
    running = asyncio.ensure_future(asyncio.to_thread(function, *arguments))
    try:
        return await asyncio.shield(running)
    finally:
        await running

"""A team of ranks that makes two updates of each kind of weights, and notes what came of them.

python sharded_learner.py FOLDER RANKS EARLIER_RANKS
"""

import multiprocessing
import sys
from pathlib import Path

import torch

from samples import plain_learner
from waystate_learner import saving, team
from waystate_learner.packing import row_of
from waystate_learner.policy import Policy, Settings

SETTINGS = Settings(
    learning_rate=0.002, weight_decay=0.1, clip_low=0.2, clip_high=0.28, kl=0.05, batch_tokens=12
)
EPSILON = 1e-4
"""With AdamW's own, the step of a weight that has almost no gradient would be all rounding."""
UPDATES = [plain_learner.responses(), [([1, 2, 3], [4, 5], [-3.0, -4.0], [(), ()], 0.7, 1)]]


def models(kind):
    if kind == "lora":
        return plain_learner.tiny_model(), None
    return plain_learner.tiny_llama(), plain_learner.tiny_llama(seed=1)


def new_policy(kind):
    model, reference = models(kind)
    policy = Policy(model, SETTINGS, reference)
    policy.optimiser.param_groups[0]["eps"] = EPSILON
    return policy


def updated(policy, responses):
    figures = policy.update([row_of(*response) for response in responses] if team.leads() else [])
    return figures, {name: team.whole(weight.detach()).clone() for name, weight in policy.weights.items()}


def held(policy):
    """The bytes of this rank's storage, while it has gradients."""

    def size(tensors):
        return sum(tensor.to_local().untyped_storage().nbytes() for tensor in tensors)

    policy.backward(plain_learner.rows() if team.leads() else [])
    trained = policy.weights.values()
    return {
        "weights": size(policy.model.parameters()),
        "gradients": size(weight.grad for weight in trained),
        "optimiser": size(
            policy.optimiser.state[w][key] for w in trained for key in ("exp_avg", "exp_avg_sq")
        ),
    }


def main(folder, rank, ranks, earlier):
    torch.distributed.init_process_group(
        "gloo", f"file://{folder}/meeting-{ranks}", rank=rank, world_size=ranks
    )
    for kind in ("lora", "full"):
        policy, saved = new_policy(kind), folder / f"{kind}-{ranks}"
        saved.mkdir(exist_ok=True)
        found = {"updates": [updated(policy, UPDATES[0])]}
        if kind == "lora":
            saving.save_adapter(policy, saved)
        else:
            saving.save_whole(policy, saved, torch.float32)
        found["updates"].append(updated(policy, UPDATES[1]))
        found["bytes"] = team.gathered(held(policy))
        if earlier:
            restore = saving.restore_adapter if kind == "lora" else saving.restore_whole
            restore(policy := new_policy(kind), folder / f"{kind}-{earlier}")
            found["resumed"] = updated(policy, UPDATES[1])[1]
        if team.leads():
            torch.save(found, f"{saved}.pt")
    for kind in ("lora", "full") if ranks == 2 else ():
        model, reference = models(kind)
        for weight in [
            w for each in (model, reference) if each for n, w in each.named_parameters() if "lora" not in n
        ]:
            weight.data = weight.data.bfloat16()
        figures, _ = updated(Policy(model, SETTINGS, reference), UPDATES[0])
        if team.leads():
            torch.save(figures, folder / f"{kind}-bfloat16.pt")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    import torch.distributed.fsdp  # Once, before the forks.

    folder, ranks, context = Path(sys.argv[1]), int(sys.argv[2]), multiprocessing.get_context("fork")
    started = [context.Process(target=main, args=(folder, n, ranks, sys.argv[3])) for n in range(ranks)]
    for process in started:
        process.start()
    for process in started:
        process.join()
    sys.exit(any(process.exitcode for process in started))

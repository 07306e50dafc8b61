PYTHON ?= python3
BIN := .venv/bin
PROTOC := $(BIN)/python -m grpc_tools.protoc -Iproto proto/waystate/v1/*.proto
export PATH := $(CURDIR)/.venv/bin:$(PATH):$(CURDIR)/.tools/bin
export HF_HUB_DISABLE_TELEMETRY := 1

.PHONY: install demo demo-train demo-alfworld demo-webshop test test-quick e2e chaos bench-runtime bench-gateway bench-model bench-rollout bench-learner gpu-check lint proto lock

install: .venv/installed

# The demos need less than the tests do. Only its own demo gets ALFWorld, which needs a compiler and minutes.
.venv/installed: EXTRAS = train,optimize,wandb,mlflow,k8s,parquet,twx,scienceworld,webshop,travelplanner,assistantbench,openenv,bfcl,dev
.venv/demos: EXTRAS = train,twx
.venv/alfworld: EXTRAS = train,twx,alfworld
.venv/webshop: EXTRAS = train,twx,webshop
.venv/installed .venv/demos .venv/alfworld .venv/webshop: pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(PIP_FLAGS) --constraint requirements.lock --editable ".[$(EXTRAS)]"
	touch $@ .venv/demos

demo: .venv/demos
	@deploy/scripts/demo.sh

demo-train: .venv/demos
	@deploy/scripts/get-program.sh java
	@$(BIN)/waystate train deploy/training/train-demo.yaml --json

# DATA is the folder of the benchmark's files. SET changes keys of the training, as in SET="train.updates=20".
demo-alfworld: .venv/alfworld
	@$(BIN)/python deploy/scripts/demo_benchmark.py alfworld "$(DATA)" $(SET)

demo-webshop: .venv/webshop
	@$(BIN)/python deploy/scripts/demo_benchmark.py webshop "$(DATA)" $(SET)

# OpenEnv's server needs version 1 of the MCP SDK, so the tests run it with packages of its own.
.venv/openenv/installed: tests/fakes/openenv.lock
	$(PYTHON) -m venv .venv/openenv
	.venv/openenv/bin/pip install --quiet --no-compile --requirement $<
	touch $@

test: install .venv/openenv/installed
	-@for program in nats-server nats-server-newest java helm weed promtool chromium bwrap podman; do deploy/scripts/get-program.sh $$program; done
	-@$(BIN)/pip download --quiet --no-deps --dest .tools/data/bfcl bfcl-eval==2026.3.23
	$(BIN)/pytest --numprocesses 3 --dist worksteal

test-quick: install
	-@for program in nats-server nats-server-newest; do deploy/scripts/get-program.sh $$program; done
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "not slow and not cluster"

e2e: install
	@deploy/scripts/get-program.sh helm
	$(BIN)/pytest -m cluster --exitfirst --verbose tests/cluster

# On one server, then with a user's own agent, and then on a cluster of three while a model is trained.
chaos: install
	@for program in nats-server nats-server-newest; do deploy/scripts/get-program.sh $$program; done
	@$(BIN)/python tests/chaos/trial.py
	@$(BIN)/python tests/chaos/own_agent.py
	@WAYSTATE_TEST_NATS=nats-server-newest $(BIN)/python tests/chaos/trial.py 10000 --nodes 3 --horizon 2 --updates 5

bench-runtime: install
	@deploy/scripts/get-program.sh nats-server
	@$(BIN)/pip install --quiet --constraint requirements.lock langgraph-checkpoint-sqlite==3.1.2
	@$(BIN)/python tests/benchmarks/runtime.py

# LiteLLM pins other versions of packages that we use, so it gets an environment of its own.
.venv/litellm/installed: Makefile
	$(PYTHON) -m venv .venv/litellm
	.venv/litellm/bin/pip install --quiet "litellm[proxy]==1.108.22"
	touch $@

bench-gateway: install .venv/litellm/installed
	@deploy/scripts/get-program.sh nats-server
	@$(BIN)/python tests/benchmarks/gateway.py

bench-model: install
	@deploy/scripts/get-program.sh java
	@tests/benchmarks/get-llama-cpp.sh
	@tests/benchmarks/get-openvino.sh
	@$(BIN)/python tests/benchmarks/model.py

bench-rollout: install
	@deploy/scripts/get-program.sh java
	@tests/benchmarks/get-llama-cpp.sh
	@$(BIN)/python tests/benchmarks/rollout.py

bench-learner: install
	@deploy/scripts/get-program.sh java
	@$(BIN)/pip install --quiet trl==1.20.0
	@$(BIN)/python tests/benchmarks/learner.py

# MODEL is another than the 135M model.
gpu-check: .venv/demos
	@PYTHONPATH=tests $(BIN)/python tests/benchmarks/gpu_check.py $(MODEL)

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint proto
	$(BIN)/buf format --diff --exit-code proto
	@fresh=$$(mktemp -d) && trap 'rm -r $$fresh' EXIT && $(PROTOC) --python_out=$$fresh --pyi_out=$$fresh \
		&& diff -r -x __init__.py -x __pycache__ $$fresh/waystate/v1 shared/waystate/v1 \
		|| { echo "the generated protobuf code is stale; run: make proto"; exit 1; }

proto: install
	$(PROTOC) --python_out=shared --pyi_out=shared

# Pins what .venv holds. A build label such as +cpu is dropped, so that the file suits every platform.
lock:
	$(BIN)/pip freeze --exclude-editable | sed 's/+.*//' > requirements.lock

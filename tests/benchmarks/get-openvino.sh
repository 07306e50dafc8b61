#!/usr/bin/env bash
# Installs OpenVINO GenAI and its converter in .tools/openvino, apart from .venv, whose transformers is too new for them.
set -euo pipefail
home=$(cd "$(dirname "$0")/../.." && pwd)/.tools/openvino
[[ -f $home/installed ]] && exit 0

python -m venv "$home"
torch=$(python -c 'import importlib.metadata as m; print(m.version("torch").partition("+")[0])')
"$home/bin/pip" install --quiet "torch==$torch" openvino-genai==2026.4.1.0 optimum-intel==2.4.0 nncf==3.4.0 aiohttp
# Without its telemetry package OpenVINO reports nothing. PyPI's torchvision does not load beside a CPU build of torch.
"$home/bin/pip" uninstall --quiet --yes openvino-telemetry torchvision
touch "$home/installed"

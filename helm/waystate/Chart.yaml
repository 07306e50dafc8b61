apiVersion: v2
name: waystate
description: Runs, checks and trains LLM agents on long tasks.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"

"""AssistantBench: questions that are answered from the live web."""

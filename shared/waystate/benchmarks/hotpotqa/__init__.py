"""HotpotQA: questions that take two Wikipedia passages."""

"""Improving an agent's prompts from its losses. The search is GEPA's (Agrawal et al., arXiv 2507.19457)."""

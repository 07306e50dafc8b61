"""The methods: planning (SDP), probing (EnvProbe) and strategy (StraTA), and the belief table that they share.

Each has a small state, a function `after` that records an event in it, and a pure policy that says what it wants
done next. In `after`, `core` is the kernel's state with that event already applied.
"""

"""What certified trajectories can tell: of one episode (`findings`), and of many (`totals`).

The SDP paper names these analyses. Their definitions are ours, and docs/analysing.md gives them.
"""

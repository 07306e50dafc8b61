"""The three worlds of the EnvProbe paper, in which things change behind the agent's back.

They depart from the paper in these ways, so their figures are not comparable with its.

- The episode's loop keeps the belief table, and the world goes on changing during a probe.
- The layout, the noise, the changes and the policy each have their own random stream, so two policies meet the same
  world on the same seed.
- Every task is solvable at the start and needs more than one action. Things have natural names.
- A tool's list of inputs is a scored field. What noise hides is hidden from every part of the observation.

As in the paper, the belief table starts with an empty row for every key. A key has the colour of its door, so those
rows give away which doors have locks. No built-in agent or policy makes use of that.
"""

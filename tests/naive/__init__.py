"""A slow and plain simulator, written from the methods' equations, for the fast one to be compared with.

Each node has its own module and torch.optim optimizer, and everything happens one step at a time. It takes
from dflsim only the validated settings and what is drawn at random: the graph, periods, chunk losses,
shards, initial modules, minibatch rows and keyed streams.
"""

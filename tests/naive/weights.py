"""Mixing weights that follow from the graph, by (sender, receiver)."""


def neighbours_of(links):
    nodes = {node for link in links for node in link}
    return {node: [source for source, target in links if target == node] for node in sorted(nodes)}


def is_symmetric(links):
    return all((target, source) in links for source, target in links)


def metropolis(links):
    degree = {node: len(others) for node, others in neighbours_of(links).items()}
    if is_symmetric(links):
        return {(j, i): 1 / (1 + max(degree[i], degree[j])) for j, i in links}
    return {(j, i): 1 / (1 + degree[i]) for j, i in links}


def client_communication_selection(links):
    if not is_symmetric(links):
        return metropolis(links)
    neighbours, weights = neighbours_of(links), {}
    degree = {node: len(others) for node, others in neighbours.items()}

    def even_share(i):
        mass = 1 - sum(weights.get((j, i), 0) for j in neighbours[i])
        return mass / (1 + sum((j, i) not in weights for j in neighbours[i]))

    for level in sorted(set(degree.values()), reverse=True):
        offers = {i: even_share(i) for i in neighbours if degree[i] == level}
        weights |= {(j, i): min(offers[i], offers[j]) for j, i in links if i in offers and j in offers}
        for i in offers:
            if (share := even_share(i)) < 1e-9:
                return metropolis(links)
            for j in neighbours[i]:
                if degree[j] < level:
                    weights[j, i] = weights[i, j] = share
    return weights

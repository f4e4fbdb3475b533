"""The part of a driver's listener that hears what was used."""


class HeardUsage:
    def __init__(self):
        self.usage, self.costs, self.keys, self.chosen = [], [], [], []

    def model_chosen(self, provider, model):
        self.chosen.append((provider, model))

    def files_found(self, files):
        self.files = files

    async def response_began(self, id, call):
        self.began = id

    async def used(self, call, *, cost=None, key=None):
        self.usage.append(call)
        self.costs.append(cost)
        self.keys.append(key)

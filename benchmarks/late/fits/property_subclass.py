"""A subclass of `property` that must run its getter once."""

# options: --gpu rtx4090

import torch


class once(property):
    def __get__(self, owner, kind=None):
        if owner is not None and "_kept" not in vars(owner):
            owner._kept = self.fget(owner)
        return self if owner is None else owner._kept


class Settings:
    calls = 0

    @once
    def device(self):
        self.calls += 1
        return "cuda"


settings = Settings()
model = torch.nn.Linear(256, 256).to(settings.device)
optimizer = torch.optim.Adam(model.parameters())
for _step in range(100_000):
    model(torch.randn(64, 256, device=settings.device)).sum().backward()
    optimizer.step()
print("set up", settings.calls, "time(s)")
assert settings.calls == 1

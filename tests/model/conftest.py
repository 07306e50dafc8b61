from fakes.providers.fixtures import start

__all__ = ["start"]

"""Plants mistakes in an engine, in its worker. A file says which one is on, so that one worker serves them all."""

import os
from pathlib import Path


def planted(owner, name):
    """The decorated function takes the place of `owner.name` while its own name is in the file."""
    real = getattr(owner, name)

    def plant(mistake):
        def either(*args, **kwargs):
            is_on = Path(os.environ["PLANTED"]).read_text() == mistake.__name__
            return mistake(real, *args, **kwargs) if is_on else real(*args, **kwargs)

        setattr(owner, name, either)

    return plant

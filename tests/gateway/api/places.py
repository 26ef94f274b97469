def places(value):
    """Every place in some JSON, as its holder and its key or index, the outer ones first."""
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(child, dict | list):
            yield from places(child)

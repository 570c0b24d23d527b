"""Compares a document with one of an earlier time."""


def cut_to(now, then):
    """Without the keys that later releases have added."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {key: cut_to(now[key], value) for key, value in then.items() if key in now}
    if isinstance(then, list) and isinstance(now, list) and len(now) == len(then):
        return list(map(cut_to, now, then))
    return now

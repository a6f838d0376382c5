"""Durations, money and counts as text, in the forms that conformance/formats.json lists."""


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{rest:02}s"


def dollars(usd: float) -> str:
    whole, fraction = f"{usd:,.6f}".split(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"


def cost(usd: float, unpriced_turns: int, estimated_turns: int = 0) -> str:
    """`usd` covers only the turns that had a price."""
    amount = ("~" if estimated_turns else "") + dollars(usd)
    if not unpriced_turns:
        return amount
    return f"at least {amount}" if usd else "cost unknown"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
